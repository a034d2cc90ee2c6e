// Package query answers SQL across the fleet, and runs `exec --on`.
//
// The asker plans a query and launches its manager (query.lua) at a listening
// host. Task agents (task.lua) run the subqueries at the sites. A small result
// comes back in the agent's mail; a large one goes on a stream to the spool at
// the manager's host, where the results are merged.
package query

import (
	_ "embed"
	"errors"
	"sync"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/query/internal/gate"
	"github.com/sojourn-agents/sojourn/runtime"
)

var (
	//go:embed query.lua
	managerSource string
	//go:embed task.lua
	taskSource string
	//go:embed exec.lua
	execSource string
)

// Service is a host's part in queries: as asker, as manager and as site. It is
// a [runtime.Module], and needs the relief module beside it.
type Service struct {
	host    *runtime.Host
	catalog *catalog.Catalog
	cache   *cache.Cache
	spool   *spool
	orders  sync.Map // encoded order -> *prepared, while its asker waits here
	gate    gate.Gate
	recent  recent
	execs   execQueue
}

// New returns a service that is ready to be installed.
func New(tables *catalog.Catalog, results *cache.Cache) *Service {
	return &Service{catalog: tables, cache: results}
}

// Install implements [runtime.Module].
func (s *Service) Install(h *runtime.Host) (err error) {
	s.host = h
	if s.spool, err = openSpool(h); err != nil {
		return err
	}
	s.execs.open(h)
	h.Register("fleet.query", s.fleetQuery)
	h.ProvideFuncs("query.manager", map[string]runtime.Func{
		"next_round":    s.nextRound,
		"accept":        s.accept,
		"answer":        s.answer,
		"answer_of_one": s.answerOfOne,
		"lacking":       lacking,
	})
	h.ProvideFuncs("query.site", map[string]runtime.Func{"run": s.runTask})
	h.ProvideFuncs("query.exec", map[string]runtime.Func{"once": s.execOnce, "held": s.execHeld})
	return errors.Join(
		h.ProvideLua("query", managerSource),
		h.ProvideLua("query.task", taskSource),
		h.ProvideLua("exec", execSource),
	)
}
