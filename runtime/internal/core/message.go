package core

import (
	"errors"

	"github.com/sojourn-agents/sojourn/vm"
)

// message is what one host tells another exactly once. At most one field is set.
type message struct {
	Arrival  *arrival
	Letter   *letter
	Report   *report
	Sighting *sighting
	Request  *request
	Orders   *orders
	Obeyed   *obeyed
}

// arrival hands an agent over.
type arrival struct {
	Agent   storedAgent
	Letters []letter // its unread mail
	Code    [][]byte // what the receiver lacks, or probably does
	SentAt  int64    // by the sender's clock, to carry deadlines over
}

// report brings an agent's output, and at last its end, to its home.
type report struct {
	ID       ID
	Origin   origin
	N        uint64
	Previous place // where report N-1 was made
	After    []ID
	Events   []Event
	Orders   uint64
	Farewell *letter // to the parent, less the Body, which the final event implies
}

func (r *report) final() bool { return r.Events[len(r.Events)-1].Final() }

// sighting tells a home where its agent is.
type sighting struct {
	ID        ID
	Origin    origin
	At        place
	Hop       uint64
	Arrivals  uint64
	Itinerary []string
	Status    status
	Since     int64
	Orders    uint64
	Suspect   bool // a held copy that may have a live twin
}

// request asks a home to give an order to one of its agents.
type request struct {
	ID    ID
	By    ID // the agent that asks, if it is not the sending host's operator
	Order Order
}

// orders go from a home to where it last saw the agent. They are repeated
// after each new sighting until one shows that they were obeyed.
type orders struct {
	ID     ID
	Orders []Order
}

// obeyed tells the host that asked for an order how it went.
type obeyed struct {
	Ticket  uint64
	Failure string
}

// receipt says whom to tell. The zero receipt is nobody.
type receipt struct {
	Host   string
	Ticket uint64
}

// EventKind says what an Event is.
type EventKind uint8

// The kinds of Event.
const (
	Printed EventKind = iota
	Helped
	Returned
	Failed
)

// Event is an entry of a family's log.
type Event struct {
	Kind      EventKind
	Agent     ID
	Host      string
	Time      int64
	Text      string
	Traceback string
	Values    []byte
}

// Final reports whether the event is the end of its agent.
func (e *Event) Final() bool { return e.Kind == Returned || e.Kind == Failed }

// OrderKind says what an Order is.
type OrderKind uint8

// The kinds of Order.
const (
	Suspend OrderKind = iota
	Resume
	Move
	Abort
	Kill
	Send    // mail from an operator
	forget  // a transient family
	discard // drop a suspect copy without a word
)

// Order is what an operator, or an ancestor, wants of an agent.
type Order struct {
	Kind    OrderKind
	At      string // Resume, Move
	Value   []byte // Resume, Send: one packed value
	By      string // who gave it
	N       uint64 // its number at home, or 0 if it goes out only once
	Receipt receipt
}

var errMalformed = errors.New("malformed message")

// check rejects what the handlers could not cope with. It is no judge of truth.
func (m *message) check() error {
	switch {
	case m.Arrival != nil:
		return m.Arrival.check()
	case m.Letter != nil:
		return m.Letter.To.Check()
	case m.Report != nil:
		if len(m.Report.Events) == 0 {
			return errMalformed
		}
		return m.Report.ID.Check()
	case m.Sighting != nil:
		return m.Sighting.ID.Check()
	case m.Request != nil:
		if m.Request.Order.Kind >= discard {
			return errMalformed
		}
		return m.Request.ID.Check()
	case m.Orders != nil:
		return m.Orders.ID.Check()
	}
	return nil
}

func (a *arrival) check() error {
	r := &a.Agent.Record
	if r.Wait.Kind >= waitKinds || r.Wait.Kind == waitWrite || r.Hold.Kind >= holdKinds {
		return errMalformed
	}
	// Statements are checked against rights when the script makes them, so none may arrive ready-made.
	if r.Alarm != nil && (r.Alarm.Wait.Kind >= waitKinds || r.Alarm.Wait.Kind == waitWrite) {
		return errMalformed
	}
	for i := range a.Letters {
		if a.Letters[i].To != r.ID {
			return errMalformed
		}
	}
	return r.ID.Check()
}

// farewellBody is what agent.join returns for a child that ended so.
func farewellBody(end *Event) []byte {
	values := []vm.Value{vm.Bool(false), vm.String(end.Text)}
	if end.Kind == Returned {
		results, err := vm.Unpack(end.Values)
		values = append([]vm.Value{vm.Bool(true)}, results...)
		if err != nil {
			values = []vm.Value{vm.Bool(false), vm.String(err.Error())}
		}
	}
	return answered(values...).Data
}
