// Package agents installs the built-in agents on a host:
//
//	builtin := agents.New(agents.Config{})
//	host, err := runtime.Open(dir, runtime.DefaultConfig(), builtin)
package agents

import (
	"errors"
	"io"
	"slices"

	"github.com/sojourn-agents/sojourn/agents/broadcast"
	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/agents/relief"
	"github.com/sojourn-agents/sojourn/agents/view"
	"github.com/sojourn-agents/sojourn/runtime"
)

// Config holds the settings of the built-in agents. The zero value is the default.
type Config struct {
	Cache     cache.Config     `toml:"cache"`
	Broadcast broadcast.Config `toml:"broadcast"`
}

// Agents is one host's built-in agents. It is a [runtime.Module].
type Agents struct {
	Catalog   *catalog.Catalog
	Cache     *cache.Cache
	Queries   *query.Service
	Broadcast *broadcast.Service
	Views     *view.Views

	modules   []runtime.Module // each may use those before it
	installed []runtime.Module
}

// Listing is a table as Catalog.List describes it.
type Listing = catalog.Listing

// SplitOptions are those of Catalog.Split.
type SplitOptions = catalog.SplitOptions

// New returns the built-in agents, ready to be installed on one host.
func New(c Config) *Agents {
	a := &Agents{Catalog: catalog.New(), Cache: cache.New(c.Cache)}
	a.Queries = query.New(a.Catalog, a.Cache)
	a.Broadcast = broadcast.New(c.Broadcast, a.Cache, a.Queries)
	a.Views = view.New(a.Catalog, a.Queries)
	a.modules = []runtime.Module{
		a.Catalog,
		a.Cache,
		relief.Module{},
		a.Queries,
		a.Broadcast,
		a.Views,
	}
	return a
}

// Install implements [runtime.Module].
func (a *Agents) Install(h *runtime.Host) error {
	for _, module := range a.modules {
		if err := module.Install(h); err != nil {
			return err
		}
		a.installed = append(a.installed, module)
	}
	return nil
}

// Close is called by the host as it closes.
func (a *Agents) Close() (err error) {
	for _, module := range slices.Backward(a.installed) {
		if closer, ok := module.(io.Closer); ok {
			err = errors.Join(err, closer.Close())
		}
	}
	a.installed = nil
	return err
}
