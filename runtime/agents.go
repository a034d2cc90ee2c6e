package runtime

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime/internal/core"
	"github.com/sojourn-agents/sojourn/vm"
)

// Agent describes a live agent.
type Agent struct {
	ID              ID
	Label, Launcher string
	Host            string
	State, Why      string
	Since           time.Time // when it began to wait, by the clock of Host
	Hops            uint64
	Itinerary       []string // its last few hosts
}

// Inspection is an agent as of its last commit.
type Inspection struct {
	Agent
	Admin bool
	Stack []vm.Frame
}

func agentOf(l *core.Listing) Agent {
	a := Agent{ID: l.ID, Label: l.Label, Launcher: l.Launcher, Host: l.Host, State: l.State, Why: l.Why, Hops: l.Hops, Itinerary: l.Itinerary}
	if l.Since != 0 {
		a.Since = time.Unix(0, l.Since)
	}
	return a
}

// Agents lists the agents on this host and those that it launched.
func (h *Host) Agents() []Agent {
	var homes []string
	for home := range h.Shelf(homesShelf).Scan("") {
		homes = append(homes, home)
	}
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(h.ctx, patience)
	defer cancel()
	agents, _ := h.gather(ctx, homes, h.Name())
	return agents
}

// Suspended lists the agents that are suspended on this host, in no order. It asks no other host.
func (h *Host) Suspended() []ID { return h.core.Suspended() }

// FleetAgents lists the agents of all hosts, and names the hosts that did not answer.
func (h *Host) FleetAgents(ctx context.Context) (agents []Agent, unreachable []string) {
	var others []string
	for _, member := range h.node.Members() {
		if member.Name != h.Name() {
			others = append(others, member.Name)
		}
	}
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return h.gather(ctx, others, "")
}

func (h *Host) gather(ctx context.Context, others []string, launcher string) (agents []Agent, unreachable []string) {
	lists, errs := make([][]core.Listing, len(others)), make([]error, len(others))
	var asking sync.WaitGroup
	for i, peer := range others {
		asking.Go(func() { lists[i], errs[i] = listAgents.ask(ctx, h, peer, launcher) })
	}
	all := h.core.List("")
	asking.Wait()
	for i, peer := range others {
		if all = append(all, lists[i]...); errs[i] != nil {
			unreachable = append(unreachable, peer)
		}
	}
	all = core.MergeListings(all)
	agents = slices.Grow(agents, len(all))
	for i := range all {
		agents = append(agents, agentOf(&all[i]))
	}
	return agents, unreachable
}

// Locate says where an agent's home last saw it. It fails if the home does not answer, and is
// ErrUnknownAgent once the agent has ended.
func (h *Host) Locate(ctx context.Context, id ID) (Agent, error) {
	news, err := locateAgent.ask(ctx, h, id.Home(), id)
	if err != nil || len(news) == 0 {
		return Agent{}, cmp.Or(err, ErrUnknownAgent)
	}
	return agentOf(&news[0]), nil
}

// Inspect finds an agent and describes it. One that moves too fast to be caught, or whose host is offline, has no Stack.
func (h *Host) Inspect(ctx context.Context, id ID) (Inspection, error) {
	if err := id.Check(); err != nil {
		return Inspection{}, err
	}
	const attempts, pause = 20, 50 * time.Millisecond
	for attempt := 1; ; attempt++ {
		found, err := h.core.Inspect(h.Name(), id)
		if err == nil && found.Hearsay && id.Home() != h.Name() {
			found, err = inspectAgent.ask(ctx, h, id.Home(), id)
		}
		if err != nil {
			return Inspection{}, err
		}
		if found.Hearsay && found.Host != "" {
			there, err := inspectAgent.ask(ctx, h, found.Host, id)
			if _, refused := err.(answeredError); refused {
				return Inspection{}, err
			} else if err != nil {
				found.Why, attempt = fmt.Sprintf("as last seen; %v", err), attempts
			} else if !there.Hearsay {
				found = there
			}
		}
		if found.Hearsay && attempt < attempts && sleep(ctx, pause) {
			continue
		}
		if found.Launcher == "" {
			return Inspection{}, fmt.Errorf("%w: %s has not heard of %s", ErrUnknownAgent, id.Home(), id)
		}
		return Inspection{agentOf(&found.Listing), found.Admin, found.Stack}, nil
	}
}
