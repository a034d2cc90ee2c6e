package cache

import (
	"bufio"
	"context"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	versionService = "cache/1"
	maxVersions    = 1 << 10

	// A site that takes longer is treated as changed, and gets a task agent.
	confirmTimeout = 2 * time.Second
)

// A Source is data that a result was read from.
type Source struct {
	Site    string
	Store   bool // the host's store, not its database
	Version string
}

// versions is a site's answer. A version that it cannot prove is empty.
type versions struct{ Database, Store string }

func (c *Cache) versions(ctx context.Context) versions {
	v := versions{Store: c.host.StoreVersion()}
	if version, proved := c.host.Site().Version(ctx); proved {
		v.Database = version
	}
	return v
}

func (c *Cache) serveVersion(ctx context.Context, s transport.Stream) {
	_ = wire.Send(s, c.versions(ctx)) // an asker that hears nothing scans
}

func (c *Cache) askVersions(ctx context.Context, site string) versions {
	if site == c.host.Name() {
		return c.versions(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	s, err := c.host.Node().Dial(ctx, site, versionService)
	if err != nil {
		return versions{}
	}
	context.AfterFunc(ctx, func() { _ = s.Close() })
	if s.CloseWrite() != nil {
		return versions{}
	}
	v, _ := wire.Receive[versions](bufio.NewReaderSize(s, 128), maxVersions)
	return v
}

// A Matcher looks up results for one query. It asks each site for its version
// at most once, and only after the query was asked, which is what makes a hit
// as good as a scan.
type Matcher struct {
	cache *Cache
	began time.Time

	mu    sync.Mutex
	sites map[string]func() versions
}

// Matcher returns a matcher for a query that has already been asked.
func (c *Cache) Matcher() *Matcher {
	return &Matcher{cache: c, began: time.Now(), sites: map[string]func() versions{}}
}

// Match returns the stored result if every site that it was read from is
// unchanged, and holds agrees to its basis. It is safe for concurrent use.
func (m *Matcher) Match(ctx context.Context, key Key, holds func(basis []byte) bool) (Result, bool) {
	result, digest, ok := m.cache.Held(key)
	if !ok || !m.confirm(ctx, result, holds) {
		m.cache.misses.Add(1)
		return Result{}, false
	}
	result.Confirmed = m.began
	m.cache.Renew(key, digest, m.began)
	m.cache.hits.Add(1)
	return result, true
}

func (m *Matcher) confirm(ctx context.Context, r Result, holds func(basis []byte) bool) bool {
	if len(r.Sources) == 0 {
		return false
	}
	verdicts := make(chan bool, len(r.Sources))
	for _, s := range r.Sources {
		go func() { verdicts <- m.unchanged(ctx, s) }()
	}
	if holds != nil && !holds(r.Basis) {
		return false
	}
	for range r.Sources {
		if !<-verdicts {
			return false
		}
	}
	return true
}

func (m *Matcher) unchanged(ctx context.Context, s Source) bool {
	if s.Version == "" {
		return false
	}
	m.mu.Lock()
	ask := m.sites[s.Site]
	if ask == nil {
		ask = sync.OnceValue(func() versions { return m.cache.askVersions(ctx, s.Site) })
		m.sites[s.Site] = ask
	}
	m.mu.Unlock()
	if s.Store {
		return ask().Store == s.Version
	}
	return ask().Database == s.Version
}
