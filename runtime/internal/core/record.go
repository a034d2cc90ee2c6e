package core

import (
	"github.com/sojourn-agents/sojourn/vm"
)

// Format numbers the journal and the frames of the hand-off. Structs are
// encoded as msgpack arrays, so a change to any stored or sent struct in this
// package is a new format.
const Format = 1

// record is all that travels with an agent beside its Lua state.
type record struct {
	ID     ID
	Origin origin
	Rights rights

	Hop        uint64 // grows with each arrival or refusal, and so orders sightings
	Arrivals   uint64 // the hops that people count
	SightedHop uint64 // the last hop at which home was told unasked
	Itinerary  []string
	Step       uint64
	Since      int64 // when it began to wait, in Unix nanoseconds here

	Wait      wait
	Hold      hold
	Errand    *errand   // a move that the script did not ask for
	Displaced string    // the host that the script believes it is on, if that is another
	Alarm     *alarm    // set while the on_help handler runs
	Handler   bool      // whether there is an on_help handler
	Alerted   int64     // the start of the trouble for which help was raised
	Abort     bool      // the next step starts by aborting the console's line
	Wrote     bool      // the database here may have a record of it
	Codes     []vm.Hash // the code its snapshot refers to

	Children uint64
	Joined   spans
	Sent     map[ID]uint64 // the last number used, per recipient
	Got      map[ID]uint64 // the last number read, per sender
	Parted   bool          // it has dropped the numbers of an agent other than its child
	Orders   uint64        // the last numbered order obeyed

	Reports    uint64 // reports sent home
	ReportedAt place  // where the last was made
	Printed    int64
	After      []ID // joined children whose output comes before the next report
}

// origin is what all the agents of a family share.
type origin struct {
	Label, Launcher string
	Transient       bool
}

// rights never rise.
type rights struct {
	Admin bool
	Site  string // the host whose tables it may write without being an admin
}

// via returns what is left of the rights after a stay at a host that could have altered the agent.
func (r rights) via(sender string, senderIsAdmin bool) rights {
	switch {
	case senderIsAdmin:
		return r
	case r.Site == sender:
		return rights{Site: sender}
	}
	return rights{}
}

// place is one incarnation of a host.
type place struct {
	Host        string
	Incarnation uint64
}

type waitKind uint8

const (
	waitNone     waitKind = iota // runnable, and not inside a call that waits
	waitAnswered                 // the call returns Data, or raises Text
	waitGo                       // to the host Text
	waitSleep
	waitMail
	waitChild // Text is the child
	waitHelp  // Text is the reason
	waitWrite // Data is the statements
	waitSync
	waitKinds
)

type wait struct {
	Kind     waitKind
	Text     string
	Data     []byte
	Deadline int64 // in Unix nanoseconds here; 0 is never
}

// answered is the wait of a call that returns plain values.
func answered(values ...vm.Value) wait {
	data, err := vm.Pack(values...)
	if err != nil {
		return raised(err.Error())
	}
	return wait{Kind: waitAnswered, Data: data}
}

func raised(message string) wait { return wait{Kind: waitAnswered, Text: message} }

type holdKind uint8

const (
	holdNone holdKind = iota
	holdSuspended
	holdQuarantined
	holdLost    // it was in doubt when its receiver vanished
	holdRevived // it came back with a restored journal
	holdKinds
)

// hold keeps an agent from running until someone resumes it.
type hold struct {
	Kind holdKind
	Why  string
}

// suspect holds are those of a copy that may have a live twin.
func (h hold) suspect() bool { return h.Kind == holdLost || h.Kind == holdRevived }

type errand struct {
	To      string
	Receipt receipt
	Launch  bool // it takes a new agent to its home
	Helped  bool // it answers the agent's call for help
}

// alarm is what the on_help handler interrupted.
type alarm struct {
	Reason  string
	Started bool
	Wait    wait
	Host    string // where the interrupted code believes it is
}

// snapshot is an agent's Lua state, in Data or in a blob.
type snapshot struct {
	Data []byte
	Blob *BlobID
	Size int
}

type storedAgent struct {
	Record   record
	Snapshot snapshot
	Orders   []Order // received here and not yet obeyed; none travel
}
