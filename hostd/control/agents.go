package control

import "time"

// LaunchRequest starts an agent.
type LaunchRequest struct {
	Name, Source string
	Modules      map[string]string
	Args         []string
	Label        string
	Detach       bool
}

// FollowRequest asks for an agent's events.
type FollowRequest struct {
	ID    string
	Skip  int  // how many the client has had already
	SoFar bool // do not wait for more
	// Collects means that Collect comes next. Of a query or an exec --on, only the end is then sent.
	Collects bool
}

// An EventKind says what an Event is.
type EventKind string

// The kinds of events.
const (
	Printed  EventKind = "print"
	Helped   EventKind = "help"
	Returned EventKind = "return"
	Failed   EventKind = "error"
)

// An Event is something that an agent, or one of its descendants, did.
type Event struct {
	Kind            EventKind
	Agent, Host     string
	Time            time.Time
	Text, Traceback string
	More            []string // further lines that were printed with Text
	Values          []byte   // packed by vm.Pack
	Last            bool     // the end of the agent that is followed
}

// News is what has happened since the last News: some events, or else why there are none.
type News struct {
	Events  []Event
	Waiting string
}

// Add appends an event. Lines that were printed together share one.
func (n *News) Add(e Event) {
	if len(n.Events) > 0 && e.Kind == Printed {
		if last := &n.Events[len(n.Events)-1]; last.Kind == Printed && last.Agent == e.Agent && last.Host == e.Host && last.Time.Equal(e.Time) {
			last.More = append(last.More, e.Text)
			return
		}
	}
	n.Events = append(n.Events, e)
}

// AgentRequest names an agent.
type AgentRequest struct {
	ID string `arg:"" help:"The agent's id."`
}

// PsRequest is hostd ps.
type PsRequest struct {
	All bool `short:"a" help:"The whole fleet's agents, not just those here or launched here."`
}

// A Verb is what an agent is ordered to do.
type Verb string

// The orders.
const (
	Suspend Verb = "suspend"
	Resume  Verb = "resume"
	Move    Verb = "move"
	Kill    Verb = "kill"
	Send    Verb = "send"
	Abort   Verb = "abort"
)

// OrderRequest gives an agent an order, and waits until it has obeyed.
type OrderRequest struct {
	Verb    Verb
	ID      string
	Host    string // for Move and Resume
	Value   []byte // for Send and Resume, packed by vm.Pack
	Timeout time.Duration
}

// ConsoleNews is News of a console's agent.
type ConsoleNews struct {
	News
	ID, Home string
	Offline  string // the agent's host, while it cannot be reached
}

// The commands on agents.
const (
	Launch  Feed[LaunchRequest, string] = "launch" // gives the id
	Follow  Feed[FollowRequest, News]   = "follow"
	Collect Command[AgentRequest]       = "collect" // prints what an agent has returned
	Ps      Command[PsRequest]          = "ps"
	Inspect Command[AgentRequest]       = "inspect"
	Order   Command[OrderRequest]       = "order"
	Console Feed[Nothing, ConsoleNews]  = "console" // the agent lives as long as the call
)
