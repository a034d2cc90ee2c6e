package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

// A letter is a single token that moves over exactly-once channels: straight
// into the mailbox of a resident, else to the recipient's home, which forwards
// it to where the recipient was last seen. Its number restores the sender's order.

// carriedMail is how much unread mail travels with an agent. The rest follows by way of its home.
const carriedMail = 256 << 10

// anyNumber is on the farewell that a home writes for a lost child, whose count of letters it cannot know.
const anyNumber = 1<<64 - 1

// mailbox indexes a resident's letters, whose bodies stay in the journal.
type mailbox struct {
	ready     []slot // in order of delivery; a running step reads, and only its commit removes
	farewells map[ID]slot
	early     map[ID]map[uint64]slot // those whose predecessors have not come
	arrived   map[ID]uint64          // per sender, the number up to which all have come
}

type slot struct {
	key  string
	from ID
	n    uint64
	last bool
}

func (h *Host) loadMail() error {
	return loadEach(h, prefixMail, func(key string, l *letter) {
		h.sawKey(key)
		if a := h.agents.byID[l.To]; a != nil {
			a.file(slot{key, l.From, l.N, l.Last})
		}
	})
}

func (r *record) letterTo(to ID, body []byte) letter {
	if r.Sent == nil {
		r.Sent = map[ID]uint64{}
	}
	r.Sent[to]++
	return letter{From: r.ID, To: to, N: r.Sent[to], Body: body}
}

// route moves a letter one step towards its recipient.
func (h *Host) route(l *letter) {
	a := h.agents.byID[l.To]
	switch home := l.To.Home(); {
	case a != nil:
		h.deposit(a, l)
		h.advance(a)
	case home == h.Name:
		h.forward(l)
	default:
		h.send(home, &message{Letter: l})
	}
}

func (h *Host) deposit(a *agent, l *letter) {
	key := h.nextKey(prefixMail)
	if a.file(slot{key, l.From, l.N, l.Last}) {
		h.stats.Letters++
		h.put(key, wire.Marshal(l))
	}
}

// file reports false for a repeat, which only a recovered host sends.
func (a *agent) file(s slot) bool {
	if a.box == nil {
		a.box = &mailbox{arrived: map[ID]uint64{}}
	}
	b := a.box
	arrived := max(b.arrived[s.from], a.Got[s.from])
	if s.n == anyNumber {
		s.n = arrived + 1
	}
	_, repeat := b.early[s.from][s.n]
	switch {
	case repeat || s.n <= arrived:
		return false
	case s.n == arrived+1:
		b.accept(s)
	default:
		if b.early == nil {
			b.early = map[ID]map[uint64]slot{}
		}
		if b.early[s.from] == nil {
			b.early[s.from] = map[uint64]slot{}
		}
		b.early[s.from][s.n] = s
	}
	return true
}

// accept makes a letter available, and those that waited for it.
func (b *mailbox) accept(s slot) {
	for more := true; more; s, more = b.early[s.from][s.n+1] {
		b.arrived[s.from] = s.n
		delete(b.early[s.from], s.n)
		if len(b.early[s.from]) == 0 {
			delete(b.early, s.from)
		}
		if !s.last {
			b.ready = append(b.ready, s)
			continue
		}
		if b.farewells == nil {
			b.farewells = map[ID]slot{}
		}
		b.farewells[s.from] = s
	}
}

// giveUpOnGaps delivers the letters whose predecessors went down with a host. It reports whether there were any.
func (h *Host) giveUpOnGaps(a *agent) bool {
	if a.box == nil || len(a.box.early) == 0 {
		return false
	}
	for _, from := range slices.Sorted(maps.Keys(a.box.early)) {
		for len(a.box.early[from]) > 0 {
			a.box.accept(a.box.early[from][slices.Min(slices.Collect(maps.Keys(a.box.early[from])))])
		}
	}
	return true
}

func (b *mailbox) farewell(child ID) (s slot, ok bool) {
	if b != nil {
		s, ok = b.farewells[child]
	}
	return s, ok
}

// slots lists all the letters in the order in which they came.
func (b *mailbox) slots() []slot {
	if b == nil {
		return nil
	}
	all := slices.AppendSeq(slices.Clone(b.ready), maps.Values(b.farewells))
	for _, early := range b.early {
		all = slices.AppendSeq(all, maps.Values(early))
	}
	slices.SortFunc(all, func(x, y slot) int { return cmp.Compare(x.key, y.key) })
	return all
}

// takeMail returns the next letter's value and sender, or nil.
func (s *Step) takeMail() ([]vm.Value, error) {
	var l letter
	s.host.locked(func() {
		if b := s.agent.box; b != nil && s.received < len(b.ready) {
			l, _ = fetch[letter](s.host, b.ready[s.received].key)
			s.received++
		}
	})
	if l.N == 0 {
		return nil, nil
	}
	value, err := UnpackOne(l.Body)
	return []vm.Value{value, vm.String(string(l.From))}, err
}

// takeFarewell returns how a child ended, or nil if it has not.
func (s *Step) takeFarewell(child ID) ([]vm.Value, error) {
	var l letter
	s.host.locked(func() {
		if at, ended := s.agent.box.farewell(child); ended {
			l, _ = fetch[letter](s.host, at.key)
		}
	})
	if l.N == 0 {
		return nil, nil
	}
	if s.joined == nil {
		s.joined = map[ID]bool{}
	}
	s.joined[child] = true
	if l.Printed {
		s.record.After = append(s.record.After, child)
	}
	return vm.Unpack(l.Body)
}

// consumeMail removes what a committed step took.
func (h *Host) consumeMail(a *agent, s *Step) {
	b := a.box
	if b == nil {
		return
	}
	if a.Got == nil {
		a.Got = map[ID]uint64{}
	}
	for _, taken := range b.ready[:s.received] {
		h.delete(taken.key)
		a.Got[taken.from] = taken.n
	}
	b.ready = b.ready[s.received:]
	for child := range s.joined {
		h.delete(b.farewells[child].key)
		delete(b.farewells, child)
		a.Joined = a.Joined.with(child.ordinal())
	}
	a.forgetJoined(s)
}

// forgetJoined keeps the numbers of a parent of many from growing without end.
// A joined child sends no more, so its numbers matter only while its mail is unread.
func (a *agent) forgetJoined(s *Step) {
	if len(s.joined) == 0 {
		return
	}
	unread := map[ID]bool{}
	for _, waiting := range a.box.ready {
		unread[waiting.from] = true
	}
	for child := range s.joined {
		delete(a.Sent, child)
		if !unread[child] {
			delete(a.Got, child)
			delete(a.box.arrived, child)
		}
	}
}

// packMail divides the mail of an agent that leaves.
func (h *Host) packMail(a *agent) (carried, rest []letter) {
	size := 0
	for _, s := range a.box.slots() {
		l, _ := fetch[letter](h, s.key)
		if size += len(l.Body) + chargeOverhead; size <= carriedMail {
			carried = append(carried, l)
		} else {
			l.Tried = a.Hop + 1
			rest = append(rest, l)
		}
	}
	return carried, rest
}

func (h *Host) dropMailbox(a *agent) {
	for _, s := range a.box.slots() {
		h.delete(s.key)
	}
	a.box = nil
}
