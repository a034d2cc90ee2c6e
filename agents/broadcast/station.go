package broadcast

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/agents/broadcast/internal/air"
	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/vm"
)

// A station launches the broadcast agent for each cycle, while there is
// something hot and someone to hear it, and supplies the functions it calls.
type station struct {
	*Service
	period    time.Duration
	carrier   *carrier // nil without broadcast.send
	refresher *refresher
	joined    chan struct{} // ready when a client has subscribed

	mu        sync.Mutex
	cycle     *cycle
	clients   int
	programme []item
	announced chan struct{} // closed when the programme is replaced
}

// A cycle is the state of one run of the agent.
type cycle struct {
	agent    runtime.ID
	hot      []cache.Row
	matcher  *cache.Matcher // shared, so that a site is asked its version once
	deadline time.Time      // for waiting on queries that have to run again
	items    map[string]item
}

// An item is a hot query with its result.
type item struct {
	cache.Question
	cache.Result
	digest cache.Key
}

func newStation(s *Service, period time.Duration) *station {
	return &station{
		Service: s, period: period, refresher: newRefresher(s, period),
		joined: make(chan struct{}, 1), announced: make(chan struct{}),
	}
}

func (s *station) run(ctx context.Context) {
	defer s.refresher.close()
	for ctx.Err() == nil {
		next := time.After(s.period)
		if err := s.runCycle(ctx); err != nil && ctx.Err() == nil && s.host.Trouble() == "" {
			s.host.Log().Warn("the broadcast cycle failed", "error", err)
		}
		select {
		case <-next:
		case <-s.joined:
		case <-s.cache.Heated():
		case <-ctx.Done():
		}
	}
}

func (s *station) runCycle(ctx context.Context) error {
	s.mu.Lock()
	heard := s.clients > 0 || s.carrier != nil
	s.mu.Unlock()
	if !heard {
		return nil
	}
	hot := s.hotQueries()
	s.refresher.plan(hot)
	if len(hot) == 0 {
		s.setProgramme(nil)
		if s.carrier != nil {
			s.carrier.queue(nil)
		}
		return nil
	}

	// The lock holds back the agent's first call until its id is known.
	s.mu.Lock()
	id, err := s.host.Launch(ctx, runtime.Launch{
		Script: runtime.Script{Name: "broadcast.lua", Source: agentSource}, Label: "broadcast", Transient: true,
	})
	s.cycle = &cycle{id, hot, s.cache.Matcher(max(s.period, time.Second)), time.Now().Add(s.period / 2), map[string]item{}}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	defer s.host.Forget(id)
	if _, err = s.host.Wait(ctx, id); err == nil {
		s.cycles.Add(1)
	}
	return err
}

// hotQueries puts the queries of broadcast.always first, as if they were as
// frequent as the hottest.
func (s *station) hotQueries() []cache.Row {
	asked := s.cache.Hot()
	top := 1.0
	if len(asked) > 0 {
		top = asked[0].Frequency
	}
	var always []cache.Row
	for _, sql := range s.config.Always {
		q := query.Request{SQL: sql}.Question()
		asked = slices.DeleteFunc(asked, func(r cache.Row) bool { return r.Key == q.Key })
		always = append(always, cache.Row{Question: q, Frequency: top})
	}
	hot := append(always, asked...)
	return hot[:min(len(hot), maxHot)]
}

func (s *station) setProgramme(items []item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(items) == 0 && len(s.programme) == 0 {
		return
	}
	s.programme = items
	close(s.announced)
	s.announced = make(chan struct{})
}

func (s *station) functions() map[string]runtime.Func {
	guarded := func(fn func(*cycle, *runtime.Step, *vm.Call) error) runtime.Func {
		return func(step *runtime.Step, call *vm.Call) error {
			s.mu.Lock()
			c := s.cycle
			s.mu.Unlock()
			if c == nil || c.agent != step.Agent() || step.Launcher() != s.host.Name() {
				return errors.New("only this host's broadcast agent may use broadcast.station")
			}
			return fn(c, step, call)
		}
	}
	return map[string]runtime.Func{
		"hot":          guarded(s.hot),
		"refresh":      guarded(s.refresh),
		"announce":     guarded(s.announce),
		"air_time":     guarded(s.airTime),
		"index_length": guarded(s.indexLength),
		"transmit":     guarded(s.transmit),
	}
}

// hot() returns a list of {id, frequency}.
func (s *station) hot(c *cycle, _ *runtime.Step, call *vm.Call) error {
	list := vm.NewTable(len(c.hot), 0)
	for _, row := range c.hot {
		entry := vm.NewTable(0, 4)
		entry.SetField("id", vm.String(idOf(row)))
		entry.SetField("frequency", vm.Number(row.Frequency))
		list.Append(entry.Value())
	}
	return call.Return(list.Value())
}

func idOf(row cache.Row) string { return hex.EncodeToString(row.Key[:]) }

// refresh(id) returns the result's length and how long it has been off the
// air, both in packets, or nothing if there is no result to send.
func (s *station) refresh(c *cycle, step *runtime.Step, call *vm.Call) error {
	id, err := call.String(1)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(c.hot, func(row cache.Row) bool { return idOf(row) == id })
	if i < 0 {
		return fmt.Errorf("no hot query %s", id)
	}
	q := c.hot[i].Question
	err = step.Block(func(ctx context.Context) error {
		s.refresher.refresh(ctx, q, c.matcher, c.deadline)
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	result, digest, held := s.cache.Held(q.Key)
	if _, known := result.Age(time.Now()); !held || !known || len(result.Data) > maxResult {
		return call.Return()
	}
	c.items[id] = item{q, result, digest}
	idle := 0
	if s.carrier != nil {
		idle = s.carrier.idle(q.Key)
	}
	return call.Return(vm.Number(float64(air.Packets(len(result.Data)))), vm.Number(float64(idle)))
}

// announce(items) offers them to the attached clients.
func (s *station) announce(c *cycle, _ *runtime.Step, call *vm.Call) error {
	items, err := c.chosen(call)
	if err != nil {
		return err
	}
	s.setProgramme(items)
	return call.Return()
}

// air_time() returns the packets that fill a period, or nothing without a carrier.
func (s *station) airTime(_ *cycle, _ *runtime.Step, call *vm.Call) error {
	if s.carrier == nil {
		return call.Return()
	}
	return call.Return(vm.Number(float64(s.period / s.carrier.interval)))
}

// index_length(items, order) returns the packets that the index takes.
func (s *station) indexLength(c *cycle, _ *runtime.Step, call *vm.Call) error {
	items, order, err := c.onAir(call)
	if err != nil {
		return err
	}
	return call.Return(vm.Number(float64(air.IndexLength(items, order))))
}

// transmit(items, order) makes this the carrier's next cycle.
func (s *station) transmit(c *cycle, _ *runtime.Step, call *vm.Call) error {
	items, order, err := c.onAir(call)
	if err != nil {
		return err
	}
	var next *air.Cycle
	if len(items) > 0 {
		if next, err = air.NewCycle(items, order); err != nil {
			return err
		}
	}
	s.carrier.queue(next)
	return call.Return()
}

// chosen reads the first argument, a list of refreshed items.
func (c *cycle) chosen(call *vm.Call) ([]item, error) {
	list, err := call.Table(1)
	if err != nil {
		return nil, err
	}
	var items []item
	for _, value := range list.All() {
		var id string
		if entry, ok := value.AsTable(); ok {
			id, _ = entry.Field("id").AsString()
		}
		chosen, ok := c.items[id]
		if !ok {
			return nil, fmt.Errorf("item %q has not been refreshed", id)
		}
		items = append(items, chosen)
	}
	return items, nil
}

// onAir reads the arguments (items, order).
func (c *cycle) onAir(call *vm.Call) (items []air.Item, order []uint8, err error) {
	chosen, err := c.chosen(call)
	if err != nil {
		return nil, nil, err
	}
	for _, item := range chosen {
		items = append(items, air.Item{Key: item.Key, Data: item.Data, Confirmed: item.Confirmed})
	}
	turns, err := call.Table(2)
	if err != nil {
		return nil, nil, err
	}
	for _, value := range turns.All() {
		turn, _ := value.AsNumber()
		order = append(order, uint8(turn))
	}
	return items, order, nil
}
