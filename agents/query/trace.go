package query

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/runtime"
)

// event is a line of a manager's log. The log is durable and can be followed
// from any host, so it is the one record of how far a query has got.
type event struct {
	Kind    string     `json:"kind"`
	Round   int        `json:"round"`
	Sites   [][]string `json:"sites"` // round: each task's copies
	Task    int        `json:"task"`  // from 1 in each round
	Agent   runtime.ID `json:"agent"`
	Host    string     `json:"host"`
	Blocked runtime.ID `json:"blocked"`
	From    string     `json:"from"`
	Reason  string     `json:"reason"`
	Rows    int64      `json:"rows"`
	Bytes   int64      `json:"bytes"`
	Cached  bool       `json:"cached"`
	Stale   []string   `json:"stale"`
	Answer  []byte     `json:"answer"` // of one site, for --each
	Hosts   Absences   `json:"hosts"`  // missing: why each copy gave nothing
}

// Job says what kind of manager an agent is.
type Job string

// The jobs. Each is also the kind of its manager's first event.
const (
	QueryJob Job = "query"
	ExecJob  Job = "exec"
)

// JobOf recognizes the first event of a manager's log.
func JobOf(first runtime.Event) (Job, bool) {
	for _, job := range []Job{QueryJob, ExecJob} {
		if first.Kind == runtime.Printed && first.Agent == first.Agent.Root() && first.Text == `{"kind":"`+string(job)+`","sojourn":1}` {
			return job, true
		}
	}
	return "", false
}

// State is how far a task has got.
type State string

// The states of a task.
const (
	Pending State = "pending"
	Done    State = "done"
	Failed  State = "failed"
)

// Trace is the story of a query or of an `exec --on`.
type Trace struct {
	ID         runtime.ID
	Job        Job
	SQL        string // known at the asker
	Start, End time.Time
	Error      string
	Tasks      []TaskTrace
	Takeovers  []Takeover
	Missing    Absences

	roundStart int // where the latest round begins in Tasks
}

// TaskTrace is one site's part in one round.
type TaskTrace struct {
	Round       int
	Site        string
	Agent       runtime.ID
	State       State
	Note        string // why it waits, failed or was not used
	Start, End  time.Time
	Rows, Bytes int64
	Cached      bool // for `exec --on`: its key had been applied before
}

// Takeover is one agent relieving another.
type Takeover struct {
	Task            int // in Trace.Tasks
	Time            time.Time
	Blocked, Helper runtime.ID
	From, To, Why   string
}

// Absence is a site that gave no answer.
type Absence struct {
	Site string `json:"name"`
	Why  string `json:"reason"`
}

func (a Absence) String() string {
	if a.Why == "" {
		return a.Site
	}
	return a.Site + " (" + a.Why + ")"
}

// Absences are the sites that an answer lacks.
type Absences []Absence

func (all Absences) add(more Absences) Absences {
	for _, absence := range more {
		if !slices.ContainsFunc(all, func(a Absence) bool { return a.Site == absence.Site }) {
			all = append(all, absence)
		}
	}
	return all
}

func (all Absences) sites() (names []string) {
	for _, absence := range all {
		names = append(names, absence.Site)
	}
	return names
}

// String names every site, together with the others that have its reason, and gives the first few reasons.
func (all Absences) String() string {
	const explained = 5
	var groups []Absence
	for _, absence := range all {
		at := slices.IndexFunc(groups, func(group Absence) bool { return group.Why == absence.Why })
		if at < 0 {
			groups = append(groups, absence)
		} else {
			groups[at].Site += ", " + absence.Site
		}
	}
	parts := make([]string, len(groups))
	for i, group := range groups {
		if parts[i] = group.Site; i < explained {
			parts[i] = group.String()
		}
	}
	return strings.Join(parts, ", ")
}

// position is the place in a built-in script that raised an error, after any name of a site.
var position = regexp.MustCompile(`^(\S+: )?(query|query\.task|exec):\d+: `)

// withoutPosition leaves what concerns the author of the SQL.
func withoutPosition(failure string) string { return position.ReplaceAllString(failure, "$1") }

// apply folds in one entry of the manager's log, and gives it back decoded.
func (t *Trace) apply(entry runtime.Event) (e event) {
	if entry.Agent != t.ID {
		return e
	}
	if t.Start.IsZero() {
		t.Start = entry.Time
		t.Job, _ = JobOf(entry)
	}
	switch entry.Kind {
	case runtime.Returned:
		t.End = entry.Time
	case runtime.Failed:
		t.End, t.Error = entry.Time, withoutPosition(entry.Text)
		for i := range t.Tasks {
			if task := &t.Tasks[i]; task.State == Pending {
				task.State, task.Note = Failed, cmp.Or(task.Note, t.Error)
			}
		}
	case runtime.Printed:
		if json.Unmarshal([]byte(entry.Text), &e) != nil {
			return event{}
		}
		t.note(e, entry.Time)
	}
	return e
}

func (t *Trace) note(e event, now time.Time) {
	if e.Kind == "round" {
		t.roundStart = len(t.Tasks)
		for _, copies := range e.Sites {
			task := TaskTrace{Round: e.Round, State: Pending, Start: now}
			if len(copies) > 0 {
				task.Site = copies[0]
			}
			t.Tasks = append(t.Tasks, task)
		}
	}
	if e.Task < 1 || e.Task > len(t.Tasks)-t.roundStart {
		return
	}
	task := &t.Tasks[t.roundStart+e.Task-1]
	switch e.Kind {
	case "help":
		task.Site, task.Agent, task.Note = e.Host, e.Agent, e.Reason
	case "takeover":
		task.Site, task.Agent = e.Host, e.Agent
		t.Takeovers = append(t.Takeovers, Takeover{t.roundStart + e.Task - 1, now, e.Blocked, e.Agent, e.From, e.Host, e.Reason})
	case "done":
		task.Site, task.Agent, task.State, task.End, task.Note = e.Host, e.Agent, Done, now, ""
		task.Rows, task.Bytes, task.Cached = e.Rows, e.Bytes, e.Cached
		if len(e.Stale) > 0 {
			task.Note = "not read: its copy of " + catalog.Some(e.Stale) + " differs from the primary"
		}
	case "failed":
		task.Agent, task.State, task.End, task.Note = e.Agent, Failed, now, withoutPosition(e.Reason)
	case "missing":
		task.State, task.End = Failed, now
		if at := slices.IndexFunc(e.Hosts, func(a Absence) bool { return a.Site == task.Site }); at >= 0 {
			task.Note = e.Hosts[at].Why
		}
		t.Missing = t.Missing.add(e.Hosts)
	}
}

// Sites sums the tasks by site. A site is done when all its tasks are.
func (t Trace) Sites() []TaskTrace {
	var sites []TaskTrace
	index := map[string]int{}
	for _, task := range t.Tasks {
		at, seen := index[task.Site]
		if !seen {
			index[task.Site] = len(sites)
			sites = append(sites, task)
			continue
		}
		task.Rows, task.Bytes = task.Rows+sites[at].Rows, task.Bytes+sites[at].Bytes
		if before := sites[at]; before.State != Done && task.State == Done {
			task.State, task.Note = before.State, before.Note
		}
		sites[at] = task
	}
	return sites
}

// Trace reads how far a query or an `exec --on` has got.
func (s *Service) Trace(ctx context.Context, id runtime.ID) (Trace, error) {
	t, err := s.traceSoFar(ctx, id)
	if err == nil && t.Start.IsZero() { // it may have been launched a moment ago
		const firstStep = 2 * time.Second
		waiting, cancel := context.WithTimeout(ctx, firstStep)
		defer cancel()
		for _, err := range s.host.Follow(waiting, id) {
			if err != nil && ctx.Err() != nil {
				return t, err
			}
			break
		}
		t, err = s.traceSoFar(ctx, id)
	}
	if err == nil && t.Job == "" && t.Error == "" {
		err = fmt.Errorf("agent %s is not a query or an exec --on; try hostd logs %[1]s", id)
	}
	return t, err
}

func (s *Service) traceSoFar(ctx context.Context, id runtime.ID) (Trace, error) {
	t := Trace{ID: id}
	if sql, asked := s.recent.running.Load(id); asked {
		t.SQL = sql.(string)
	}
	for entry, err := range s.host.Logs(ctx, id) {
		if err != nil {
			return t, err
		}
		if t.apply(entry); t.Job == "" {
			break
		}
	}
	return t, nil
}

// recent keeps the last few traces for the status page.
type recent struct {
	mu      sync.Mutex
	traces  []Trace
	running sync.Map // id -> SQL, while its asker waits here
}

func (r *recent) add(t Trace) {
	const kept = 20
	r.mu.Lock()
	defer r.mu.Unlock()
	r.traces = slices.Insert(r.traces[:min(len(r.traces), kept-1)], 0, t)
}

// Recent gives the last few queries asked at this host, the newest first.
func (s *Service) Recent() []Trace {
	s.recent.mu.Lock()
	defer s.recent.mu.Unlock()
	return slices.Clone(s.recent.traces)
}
