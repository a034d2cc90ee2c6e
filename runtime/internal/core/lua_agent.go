package core

import (
	"fmt"
	"math"
	"time"

	"github.com/sojourn-agents/sojourn/vm"
)

// NewLibrary returns the standard library with agent, store and host.name.
func NewLibrary() *vm.Library {
	library := vm.NewLibrary()
	for _, f := range []struct {
		name string
		fn   Func
	}{
		{"agent.go", agentGo}, {"agent.sleep", agentSleep}, {"agent.checkpoint", agentCheckpoint},
		{"agent.id", agentID}, {"agent.parent", agentParent}, {"agent.home", agentHome}, {"agent.launcher", agentLauncher},
		{"agent.spawn", agentSpawn}, {"agent.join", agentJoin}, {"agent.send", agentSend}, {"agent.receive", agentReceive},
		{"agent.help", agentHelp}, {"agent.resume", agentResume}, {"agent.kill", agentKill}, {"agent.on_help", agentOnHelp},
		{"host.name", hostName},
		{"store.get", storeGet}, {"store.put", storePut}, {"store.delete", storeDelete}, {"store.scan", storeScan},
	} {
		library.Register(f.name, Bind(f.fn))
	}
	library.RegisterHidden(storeNextName, Bind(storeNext))
	return library
}

func agentID(s *Step, c *vm.Call) error       { return c.Return(vm.String(string(s.record.ID))) }
func agentHome(s *Step, c *vm.Call) error     { return c.Return(vm.String(s.record.ID.Home())) }
func agentLauncher(s *Step, c *vm.Call) error { return c.Return(vm.String(s.Launcher())) }

func agentParent(s *Step, c *vm.Call) error {
	if parent := s.record.ID.Parent(); parent != "" {
		return c.Return(vm.String(string(parent)))
	}
	return c.Return(vm.Nil)
}

func hostName(s *Step, c *vm.Call) error {
	s.record.Displaced = ""
	return c.Return(vm.String(s.host.Name))
}

func agentGo(s *Step, c *vm.Call) error {
	to, err := c.String(1)
	if err != nil {
		return err
	}
	options, err := OptionsAt(c, 2, "timeout")
	if err != nil {
		return err
	}
	deadline, err := s.deadline(options.Field("timeout"))
	if err != nil {
		return err
	}
	if _, err := s.host.Network.Member(to); err != nil {
		return err
	}
	return s.await(c, wait{Kind: waitGo, Text: to, Deadline: deadline})
}

func agentSleep(s *Step, c *vm.Call) error {
	seconds, err := c.Number(1)
	if err != nil {
		return err
	}
	deadline, err := s.deadline(vm.Number(seconds))
	if err != nil {
		return err
	}
	return s.await(c, wait{Kind: waitSleep, Deadline: deadline})
}

func agentCheckpoint(s *Step, c *vm.Call) error { return s.await(c, wait{Kind: waitSync}) }

func agentSpawn(s *Step, c *vm.Call) error {
	if !c.Arg(1).IsFunction() {
		return fmt.Errorf("bad argument #1 to 'spawn' (function expected, got %s)", c.Arg(1).TypeName())
	}
	if s.record.ID.generation() >= maxGenerations || len(s.record.ID) > maxIDSize-24 {
		return fmt.Errorf("agents may be %d generations deep", maxGenerations)
	}
	state, codes, err := c.Machine().Fork(c.Arg(1), c.Args()[1:]...)
	if err != nil {
		return err
	}
	if err := s.reserveChild(); err != nil {
		return err
	}
	born := &child{id: s.record.ID.child(s.record.Children + 1), codes: codes}
	if born.snapshot, err = s.stow(state, s.salt+1+s.record.Children); err != nil {
		return err
	}
	if err := s.charge(born.snapshot.Size); err != nil {
		return err
	}
	c.Spend(100 + born.snapshot.Size/4)
	s.record.Children++
	s.deeds = append(s.deeds, deed{child: born})
	return c.Return(vm.String(string(born.id)))
}

func (s *Step) reserveChild() error {
	h, root := s.host, s.record.ID.Root()
	limit := h.Limits.Spawns
	if s.record.Children-s.record.Joined.count()-uint64(len(s.joined)) >= uint64(limit) {
		return fmt.Errorf("agent %s has %d children that it has not joined, which is limits.spawns", s.record.ID, limit)
	}
	return h.try(func() error {
		if h.agents.descendants[root]+h.spawning[root] >= limit {
			return fmt.Errorf("agent %s has %d descendants on %s, which is limits.spawns", root, limit, h.Name)
		}
		h.spawning[root]++
		s.spawned++
		return nil
	})
}

func agentJoin(s *Step, c *vm.Call) error {
	id, err := idAt(c, 1)
	if err != nil {
		return err
	}
	if id.Parent() != s.record.ID || id.ordinal() > s.record.Children {
		return fmt.Errorf("agent %s is not a child of this one", id)
	}
	if s.joined[id] || s.record.Joined.has(id.ordinal()) {
		return fmt.Errorf("agent %s has already been joined", id)
	}
	return s.takeOrWait(c, c.Arg(2), wait{Kind: waitChild, Text: string(id)}, func() ([]vm.Value, error) { return s.takeFarewell(id) })
}

func agentReceive(s *Step, c *vm.Call) error {
	return s.takeOrWait(c, c.Arg(1), wait{Kind: waitMail}, s.takeMail)
}

// takeOrWait carries on with the step if the letter is here already, which
// saves a snapshot. A step on the store ends regardless, to keep it short.
func (s *Step) takeOrWait(c *vm.Call, timeout vm.Value, w wait, take func() ([]vm.Value, error)) (err error) {
	if w.Deadline, err = s.deadline(timeout); err != nil {
		return err
	}
	if s.txn == nil {
		c.Spend(100)
		if values, err := take(); err != nil {
			return err
		} else if values != nil {
			return c.Return(values...)
		}
		if len(s.deeds) == 0 && s.host.isPast(w.Deadline) {
			return c.Return(vm.Nil)
		}
	}
	return s.await(c, w)
}

func agentSend(s *Step, c *vm.Call) error {
	to, err := idAt(c, 1)
	if err != nil {
		return err
	}
	if c.Arg(2).IsNil() {
		return fmt.Errorf("bad argument #2 to 'send' (a value is expected; nil is how receive says that time is up)")
	}
	if _, err := s.host.Network.Member(to.Home()); err != nil {
		return fmt.Errorf("agent %s has no home: %w", to, err)
	}
	body, err := s.pack("the mail", c.Arg(2))
	if err != nil {
		return err
	}
	return s.post(to, body)
}

func agentHelp(s *Step, c *vm.Call) error {
	reason, err := c.String(1)
	if err != nil {
		return err
	}
	if parent := s.record.ID.Parent(); parent != "" {
		body, err := s.pack("the progress", helpMail(s.host.Name, reason, c.Arg(2)))
		if err != nil {
			return err
		}
		s.posting = nil // a letter of its own can be taken back
		if err := s.post(parent, body); err != nil {
			return err
		}
	} else {
		event := s.host.event(s.record.ID, Helped, abridge(reason))
		if event.Values, err = s.pack("the progress", c.Arg(2)); err != nil {
			return err
		}
		s.events = append(s.events, event)
	}
	return s.await(c, wait{Kind: waitHelp, Text: abridge(reason)})
}

func helpMail(host, reason string, progress vm.Value) vm.Value {
	mail := vm.NewTable(0, 4)
	mail.SetField("kind", vm.String("help"))
	mail.SetField("host", vm.String(host))
	mail.SetField("reason", vm.String(reason))
	mail.SetField("progress", progress)
	return mail.Value()
}

// abridge bounds a text that is kept in memory and repeated in listings.
func abridge(text string) string { return text[:min(len(text), 1024)] }

func agentResume(s *Step, c *vm.Call) error {
	options, err := OptionsAt(c, 2, "at", "value")
	if err != nil {
		return err
	}
	order := Order{Kind: Resume}
	if at := options.Field("at"); !at.IsNil() {
		order.At = at.String()
		if _, err := s.host.Network.Member(order.At); err != nil {
			return err
		}
	}
	if order.Value, err = s.pack("the value", options.Field("value")); err != nil {
		return err
	}
	return s.order(c, order)
}

func agentKill(s *Step, c *vm.Call) error { return s.order(c, Order{Kind: Kill}) }

func (s *Step) order(c *vm.Call, o Order) error {
	id, err := idAt(c, 1)
	if err != nil {
		return err
	}
	// An admin's agent proves nothing by its word once it is on a member's host.
	trusted := s.Admin() && s.host.isAdmin(s.host.Name)
	if !id.Within(s.record.ID) && !trusted {
		return fmt.Errorf("agent %s does not descend from this one; only an admin's agent on an admin's host controls others", id)
	}
	if err := s.charge(len(o.Value)); err != nil {
		return err
	}
	o.By = string(s.record.ID)
	s.deeds = append(s.deeds, deed{request: &request{ID: id, By: s.record.ID, Order: o}})
	return nil
}

func agentOnHelp(s *Step, c *vm.Call) error {
	handler := c.Arg(1)
	if !handler.IsNil() && !handler.IsFunction() {
		return fmt.Errorf("bad argument #1 to 'on_help' (function or nil expected, got %s)", handler.TypeName())
	}
	c.Machine().Keep(handlerSlot, handler)
	s.record.Handler = !handler.IsNil()
	return nil
}

func idAt(c *vm.Call, i int) (ID, error) {
	text, err := c.String(i)
	if err != nil {
		return "", err
	}
	return ID(text), ID(text).Check()
}

// deadline is 0, for never, if the time-out is nil or beyond a century.
func (s *Step) deadline(timeout vm.Value) (int64, error) {
	const century = 100 * 365 * 24 * 3600
	if timeout.IsNil() {
		return 0, nil
	}
	seconds, ok := timeout.AsNumber()
	if !ok || math.IsNaN(seconds) {
		return 0, fmt.Errorf("a time must be a number of seconds, not %s %.40s", timeout.TypeName(), timeout)
	}
	if seconds > century {
		return 0, nil
	}
	return max(1, s.host.now()+int64(max(0, seconds)*float64(time.Second))), nil
}
