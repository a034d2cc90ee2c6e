package view

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/view/internal/join"
	"github.com/sojourn-agents/sojourn/agents/view/internal/parcel"
	"github.com/sojourn-agents/sojourn/agents/view/internal/shadow"
	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

//go:embed delta.lua
var deltaModule string

var deltaScript = runtime.Script{Name: "view", Source: `require("view.delta")(...)`}

const (
	deltaLabel = "view delta"
	closeBy    = 2 * time.Millisecond
	// sqlFault marks an agent's error as one that the view's SQL raised.
	sqlFault = "the view's SQL fails at "
)

var errNoShadow = errors.New("this host is not a source of any view")

func (v *Views) provideAgent(h *runtime.Host) error {
	h.ProvideFuncs("view.site", map[string]runtime.Func{
		"join": v.source.join, "merge": v.source.merge, "deliver": v.source.deliver,
	})
	return h.ProvideLua("view.delta", deltaModule)
}

// work runs a ticket's agent to its end, or until ctx ends.
func (s *source) work(ctx context.Context, warehouse string, t ticket.Ticket) *ticket.Failure {
	terms, err := s.itinerary(t)
	if err == nil {
		var id runtime.ID
		id, err = s.host.Launch(ctx, runtime.Launch{
			Script: deltaScript, Label: deltaLabel, Transient: true,
			Args: []vm.Value{pack(t), vm.String(warehouse), terms},
		})
		if err == nil {
			_, err = s.host.Wait(ctx, id)
			s.host.Forget(id)
		}
	}
	if err == nil {
		return nil
	}
	if failed, ok := errors.AsType[*runtime.AgentError](err); ok {
		if _, reason, found := strings.Cut(failed.Message, sqlFault); found {
			return &ticket.Failure{Ticket: t.ID, Reason: sqlFault + reason, InSQL: true}
		}
	}
	if ctx.Err() == nil {
		s.host.Log().Warn("a view's delta agent failed; the warehouse will ask again", "warehouse", warehouse, "error", err)
	}
	return &ticket.Failure{Ticket: t.ID, Reason: err.Error()}
}

// itinerary gives a ticket's terms as delta.lua describes them.
func (s *source) itinerary(t ticket.Ticket) (vm.Value, error) {
	past := s.shadow.Load()
	if past == nil {
		return vm.Nil, errNoShadow
	}
	terms, err := past.Terms(t, s.host.Name())
	if err != nil {
		return vm.Nil, err
	}
	list := vm.NewTable(len(terms), 0)
	for _, term := range terms {
		route, err := past.Route(term)
		if err == nil && s.betterInTurn(route, t.Sites) {
			term.Serial = true
			route, err = past.Route(term)
		}
		if err != nil {
			return vm.Nil, err
		}
		arms := vm.NewTable(len(route.Arms), 0)
		for _, legs := range route.Arms {
			stops := vm.NewTable(len(legs), 0)
			for _, leg := range legs {
				stops.Append(vm.String(t.Sites[leg.At]))
			}
			arms.Append(stops.Value())
		}
		entry := vm.NewTable(0, 2)
		entry.SetField("course", pack(term.Course))
		entry.SetField("arms", arms.Value())
		list.Append(entry.Value())
	}
	return list.Value(), nil
}

// betterInTurn reports whether a route has just two peers, both close by. Visiting one and then the
// other takes as many hops as going to both and back, and spares the source its children and the merge.
func (s *source) betterInTurn(route *join.Route, sites []string) bool {
	return len(route.Arms) == 2 && !slices.ContainsFunc(route.Arms, func(legs []*join.Leg) bool {
		rtt := s.host.Node().RTT(sites[legs[1].At])
		return len(legs) > 2 || rtt == 0 || rtt > closeBy
	})
}

func pack[T any](v T) vm.Value { return vm.String(string(wire.Marshal(v))) }

func unpack[T any](c *vm.Call, i int) (v T, err error) {
	packed, err := c.String(i)
	if err != nil {
		return v, err
	}
	return wire.Unmarshal[T]([]byte(packed))
}

// parcelsFrom reads the arguments from the first one on, up to a nil.
func parcelsFrom(c *vm.Call, first int) (parcels []parcel.Parcel, err error) {
	for i := first; !c.Arg(i).IsNil(); i++ {
		p, err := unpack[parcel.Parcel](c, i)
		if err != nil {
			return nil, err
		}
		parcels = append(parcels, p)
	}
	return parcels, nil
}

// element returns the item of list whose position, counted from 1, is argument i.
func element[T any](c *vm.Call, i int, list []T) (item T, err error) {
	n, err := c.Number(i)
	if err != nil || !(1 <= n && n <= float64(len(list))) {
		return item, fmt.Errorf("bad argument #%d: the route has no such part", i)
	}
	return list[int(n)-1], nil
}

// join is site.join(ticket, course, arm, leg [, rows]).
func (s *source) join(step *runtime.Step, c *vm.Call) error {
	return s.runLeg(step, c, 5, func(route *join.Route) (*join.Leg, error) {
		legs, err := element(c, 3, route.Arms)
		if err != nil {
			return nil, err
		}
		return element(c, 4, legs)
	})
}

// merge is site.merge(ticket, course, rows...).
func (s *source) merge(step *runtime.Step, c *vm.Call) error {
	return s.runLeg(step, c, 3, func(route *join.Route) (*join.Leg, error) {
		if route.Merge == nil {
			return nil, errors.New("the route has only one arm")
		}
		return route.Merge, nil
	})
}

// runLeg returns the leg's rows, or nothing if there are none. The caller supplies no SQL: it names a
// part of a join that an admin's warehouse sent here, by a number that only the join's hosts know.
func (s *source) runLeg(step *runtime.Step, c *vm.Call, firstInput int, pick func(*join.Route) (*join.Leg, error)) error {
	t, err := unpack[ticket.Ticket](c, 1)
	course, badCourse := unpack[join.Course](c, 2)
	inputs, badInput := parcelsFrom(c, firstInput)
	if err := errors.Join(err, badCourse, badInput); err != nil {
		return err
	}
	term := shadow.Term{Ticket: t, Course: course}
	var result parcel.Parcel
	var rows int64
	err = step.Block(func(ctx context.Context) error {
		past, route, err := s.route(ctx, term)
		if err != nil {
			return err
		}
		leg, err := pick(route)
		if err != nil {
			return err
		}
		if t.Sites[leg.At] != s.host.Name() || t.Sites[term.Changed] != step.Launcher() {
			return errors.New("the ticket is not for this agent at this host")
		}
		defer s.spool.Release(inputs...)
		if err := s.spool.Fetch(ctx, inputs); err != nil {
			return err
		}
		return s.spool.Read(inputs, func(sources []batch.Source) (err error) {
			result, err = s.spool.Make(func(w io.Writer) (err error) {
				rows, err = past.Run(ctx, term, leg, sources, w)
				return err
			})
			return err
		})
	})
	if fault, ok := errors.AsType[shadow.SQLError](err); ok {
		return fmt.Errorf("%s%s: %w", sqlFault, s.host.Name(), fault)
	}
	if err != nil || rows == 0 {
		return err
	}
	return c.Return(pack(result))
}

func (s *source) route(ctx context.Context, term shadow.Term) (*shadow.Shadow, *join.Route, error) {
	if err := s.await(ctx); err != nil { // An agent may have been waiting for this host to start.
		return nil, nil, err
	}
	past := s.shadow.Load()
	if past == nil {
		return nil, nil, errNoShadow
	}
	route, err := past.Route(term)
	return past, route, err
}
