package core

import (
	"maps"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

// A letter is a single token that moves over exactly-once channels: straight
// into the mailbox of a resident, else to the recipient's home, which forwards
// it to where the recipient was last seen. Its number restores the sender's order.
const (
	// letterSize is up to where the values that a step sends to one agent share a letter.
	letterSize = 4 << 10
	// carriedMail is how much unread mail travels with an agent. The rest follows by way of its home.
	carriedMail = 256 << 10
	// anyNumber is on the farewell that a home writes for a lost child, whose count of letters it cannot know.
	anyNumber = 1<<64 - 1
)

type letterKind uint8

const (
	post     letterKind = iota // Body is items, each a packed value with a number of its own
	farewell                   // a child has ended, and Body is what agent.join returns
	parting                    // the sender has ended, and the numbers kept for it can go
	bounce                     // from the sender's home, and without a number: mail came for it after its end
)

type letter struct {
	From, To ID
	N        uint64 // its first number among those from From to To
	Kind     letterKind
	Body     []byte
	Printed  bool   // with a farewell: the child, or one that it joined, has output
	Tried    uint64 // one more than the hop at which it last missed To
	Revived  bool   // it came back with a restored journal, and may have been delivered
}

func postOf(to ID, value []byte) letter { return letter{To: to, Body: appendItem(nil, value)} }

// count is how many numbers the letter takes.
func (l *letter) count() (n uint64) {
	if l.Kind == post {
		for range items(l.Body) {
			n++
		}
	}
	return max(n, 1)
}

// sign gives a letter its sender and its numbers.
func (r *record) sign(l letter) *letter {
	if r.Sent == nil {
		r.Sent = map[ID]uint64{}
	}
	l.From, l.N = r.ID, r.Sent[l.To]+1
	r.Sent[l.To] += l.count()
	return &l
}

func (h *Host) loadMail() error {
	return loadEach(h, prefixMail, func(key string, l *letter) {
		h.sawKey(key)
		if a := h.agents.byID[l.To]; a != nil {
			a.file(key, l)
		}
	})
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
	if l.Kind == bounce {
		delete(a.Sent, l.From)
		h.changed(a)
		return
	}
	if l.Revived && a.mayHaveForgotten(l.From) {
		h.Log.Warn("dropped mail from a recovered host, since it may have been read before", "from", l.From, "to", l.To)
		return
	}
	l.Revived = false
	if key := h.nextKey(prefixMail); a.file(key, l) {
		h.stats.Letters += l.count()
		h.put(key, wire.Marshal(l))
	}
}

// mayHaveForgotten reports whether the agent may have had letters from a sender whose numbers it has since dropped.
func (a *agent) mayHaveForgotten(sender ID) bool {
	if sender.Parent() == a.ID {
		return a.Joined.has(sender.ordinal())
	}
	_, known := a.Got[sender]
	return a.Parted && !known && sender.Check() == nil && !a.ID.Within(sender)
}

// reviveLetters marks the letters that a recovered host is about to pass on again.
func (h *Host) reviveLetters() {
	for c := range h.eachChannel() {
		for _, p := range c.outbox {
			if m, _ := fetch[message](h, c.key(p.n)); m.Letter != nil {
				m.Letter.Revived, p.body = true, nil
				h.put(c.key(p.n), wire.Marshal(m))
			}
		}
	}
	for l := range h.ledgers.all() {
		for _, key := range l.held {
			held, _ := fetch[letter](h, key)
			held.Revived = true
			h.put(key, wire.Marshal(held))
		}
	}
}

// post mails a packed value when the step commits.
func (s *Step) post(to ID, value []byte) error {
	if err := s.charge(len(value)); err != nil {
		return err
	}
	if open := s.posting[to]; open != nil && len(open.Body)+len(value) <= letterSize {
		open.Body = appendItem(open.Body, value)
		return nil
	}
	if s.posting == nil {
		s.posting = map[ID]*letter{}
	}
	s.posting[to] = new(postOf(to, value))
	s.deeds = append(s.deeds, deed{letter: s.posting[to]})
	return nil
}

// reading is how far a step has got through the front of the mailbox.
type reading struct {
	opened int    // letters
	unread slot   // what is left of the last of them
	rest   []byte // and of its body
}

func (r *reading) inLetter() bool { return r.opened > 0 && r.unread.first <= r.unread.last }

// takeMail returns the next value and its sender, or nil.
func (s *Step) takeMail() ([]vm.Value, error) {
	r := &s.reading
	if !r.inLetter() {
		if s.host.locked(s.openLetter); !r.inLetter() {
			return nil, nil
		}
	}
	var packed []byte
	packed, r.rest = cutItem(r.rest)
	r.unread.first++
	value, err := UnpackOne(packed)
	sender, _, _ := strings.Cut(string(r.unread.from), operatorMark)
	return []vm.Value{value, vm.String(sender)}, err
}

func (s *Step) openLetter() {
	r, b := &s.reading, s.agent.box
	for b != nil && r.opened < len(b.ready) && !r.inLetter() {
		r.unread = b.ready[r.opened]
		r.opened++
		if r.unread.kind != post {
			r.unread.first++
			continue
		}
		l, _ := fetch[letter](s.host, r.unread.key)
		for r.rest = l.Body; l.N < r.unread.first && len(r.rest) > 0; l.N++ {
			_, r.rest = cutItem(r.rest)
		}
	}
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
	b, r := a.box, &s.reading
	if b == nil {
		return
	}
	if a.Got == nil {
		a.Got = map[ID]uint64{}
	}
	for range r.opened - 1 {
		h.discardLetter(a)
	}
	if r.inLetter() {
		b.ready[0], a.Got[r.unread.from] = r.unread, r.unread.first-1
	} else if r.opened > 0 {
		h.discardLetter(a)
	}
	for _, child := range slices.Sorted(maps.Keys(s.joined)) {
		last := b.farewells[child]
		delete(b.farewells, child)
		a.Joined = a.Joined.with(child.ordinal())
		if a.Got[child]+1 == last.first {
			h.delete(last.key)
			a.forget(child)
			continue
		}
		// Its numbers matter until its mail has been read.
		last.kind = parting
		b.ready = append(b.ready, last)
		h.put(last.key, wire.Marshal(letter{From: child, To: a.ID, N: last.first, Kind: parting}))
	}
}

// discardLetter removes the first letter, which has been read.
func (h *Host) discardLetter(a *agent) {
	read := a.box.ready[0]
	a.box.ready = a.box.ready[1:]
	h.delete(read.key)
	if read.kind == post {
		a.Got[read.from] = read.last
	} else {
		a.forget(read.from)
	}
}

// discardPartings is for an agent between steps, which must not be woken for them.
func (h *Host) discardPartings(a *agent) {
	for a.box != nil && len(a.box.ready) > 0 && a.box.ready[0].kind != post {
		h.discardLetter(a)
		h.changed(a)
	}
}

// forget keeps the numbers of a long-lived agent from growing with each that it has ever dealt with.
func (a *agent) forget(ended ID) {
	delete(a.Sent, ended)
	delete(a.Got, ended)
	delete(a.box.arrived, ended)
	a.Parted = a.Parted || ended.Parent() != a.ID
}

// partings are an ended agent's letters to those that keep numbers for it. Its parent has a
// farewell instead, and its descendants have few ancestors.
func (h *Host) partings(r *record) (letters []*letter) {
	others := slices.AppendSeq(slices.Collect(maps.Keys(r.Sent)), maps.Keys(r.Got))
	slices.Sort(others)
	for _, other := range slices.Compact(others) {
		if other == r.ID.Parent() || other.Within(r.ID) || other.Check() != nil {
			continue
		}
		if _, err := h.Network.Member(other.Home()); err == nil {
			letters = append(letters, r.sign(letter{To: other, Kind: parting}))
		}
	}
	return letters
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
