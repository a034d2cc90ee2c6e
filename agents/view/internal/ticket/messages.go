// Package ticket is the protocol between warehouses and their sources. It does no I/O: callers
// hand it what arrived and ask it what to send, so a simulation runs the same code as a host.
//
// The two sides talk in sessions. Within one, messages arrive in order or not at all, and only the
// latest session counts. The warehouse speaks first.
package ticket

// Format is the version of the messages below and of the specs that they carry.
const Format = 1

// A Version names a captured state of a site. The zero Version is the empty database. The nonce
// tells apart two states that got the same number because the site was restored or lost a write.
type Version struct{ N, Nonce uint64 }

// Empty reports whether v is the state before the first capture.
func (v Version) Empty() bool { return v.N == 0 }

// A JoinID names one SELECT of a view at all of its sources.
type JoinID uint64

// An ID names a ticket. It is random, so knowing it proves having been given the ticket, and
// forgetting it voids the ticket for good.
type ID uint64

// A Ticket asks a source for the change to one branch when the source moves on to version To and
// all its peers stay where they are.
type Ticket struct {
	ID    ID
	Join  JoinID
	Sites []string  // per alias
	At    []Version // per alias: the version of its site before this ticket
	To    Version
}

// A Notice is all that a warehouse ever says to a source.
type Notice struct {
	Answer  bool   // the source may announce again
	Holds   []Hold // everything that the warehouse needs here; it replaces the previous list
	Tickets []Ticket
	Void    []ID
	Probe   uint64 // when it rises: capture everything committed so far, and echo it
}

// A Hold subscribes to a join and lists the versions that tickets may still ask for.
type Hold struct {
	Join     JoinID
	Spec     []byte // nil if it is the same as in this session's previous notice
	Versions []Version
}

// A Report is all that a source ever says to a warehouse.
type Report struct {
	Announcement *Announcement
	Failures     []Failure
}

// An Announcement tells of a source's newest version. One is outstanding at a time.
type Announcement struct {
	Version Version
	Joins   []Status
	Probe   uint64
	Trouble string // why the source cannot capture just now
}

// Status is the state of the tables that one join reads at one source.
type Status struct {
	Join    JoinID
	Changed uint64    // the number of the last version that changed them
	Rows    int64     // how many rows they have
	Problem string    // why they cannot be read: a column is gone, say
	Lacks   []Version // held versions that are not part of this source's history
}

// A Failure says that a ticket's agent gave up.
type Failure struct {
	Ticket ID
	Reason string
	InSQL  bool // the view's SQL raised an error on these rows, so trying again is not enough
}
