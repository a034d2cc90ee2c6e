package shadow

import (
	"context"
	"math"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// A new row goes at the end of its copy, which is cheap, but all over the indexes of the join keys,
// which costs a page or two of writing for each. Only a change to another table looks rows up by those
// keys. So a row is filed in the indexes later, with many others, or when a leg needs it.

// Everything is a limit for File.
const Everything = math.MaxInt64 / 2

// Unfiled reports whether File has anything to do.
func (s *Shadow) Unfiled() bool {
	for _, c := range s.state.Load().Copies {
		if c.Unfiled > 0 {
			return true
		}
	}
	return false
}

// File indexes up to so many rows of each copy.
func (s *Shadow) File(ctx context.Context, limit int64) error {
	for name := range s.state.Load().Copies {
		if err := s.file(ctx, name, Everything, limit); err != nil {
			return err
		}
	}
	return nil
}

// file indexes up to so many rows of a copy, unless it has all that were born by a tick.
func (s *Shadow) file(ctx context.Context, name string, needed, limit int64) error {
	ready := func() bool {
		first := s.state.Load().Copies[name].Unfiled
		return first == 0 || first > needed
	}
	if ready() {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if ready() {
		return nil
	}
	next := s.edit()
	c := next.Copies[name]
	first, end := c.Unfiled, c.Unfiled+limit
	if c.Unfiled = end; end > next.Tick {
		c.Unfiled = 0
	}
	next.Copies[name] = c
	defer s.writer.SetInterrupt(s.writer.SetInterrupt(ctx))
	// Outside a transaction a statement keeps no journal of its own. Filing a row twice does no harm.
	err := s.writer.Alone("UPDATE "+name+" SET filed = 1 WHERE born >= ? AND born < ? AND NOT filed", sitedb.Int(first), sitedb.Int(end))
	if err == nil {
		s.state.Store(next)
	}
	return err
}
