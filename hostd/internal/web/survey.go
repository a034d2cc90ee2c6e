package web

import (
	"context"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
)

const (
	// Asking every host for its agents is costly, so viewers share an answer.
	surveyLife    = 5 * time.Second
	surveyTimeout = 5 * time.Second
)

// A survey is the last list of the whole fleet's agents.
type survey struct {
	mu          sync.Mutex
	taken       time.Time
	found       []runtime.Agent
	unreachable []string
}

func (s *survey) agents(ctx context.Context, h *runtime.Host) (found []runtime.Agent, unreachable []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.taken) > surveyLife {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), surveyTimeout)
		defer cancel()
		s.found, s.unreachable = h.FleetAgents(ctx)
		s.taken = time.Now()
	}
	return s.found, s.unreachable
}
