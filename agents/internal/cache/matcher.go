package cache

import (
	"bufio"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	versionService = "version/1"
	confirmService = "confirm/1"
	maxVersions    = 1 << 10
	maxSources     = 1 << 20 // bytes

	// A site that takes longer is treated as changed, and gets a task agent.
	confirmTimeout = 2 * time.Second
)

// A Source is data that a result was read from.
type Source struct {
	Site     string
	Store    bool   // the host's store, not its database
	Version  string // "" if it changed while it was read, or has none
	Volatile bool   // it was read through a view that uses the time or random()
}

// Proved reports whether the sites could ever confirm a result with these sources.
func Proved(sources []Source) bool {
	return len(sources) > 0 && !slices.ContainsFunc(sources, func(s Source) bool { return s.Version == "" })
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

func (c *Cache) serveConfirm(ctx context.Context, s transport.Stream) {
	if sources, err := wire.Receive[[]Source](bufio.NewReader(s), maxSources); err == nil {
		_ = wire.Send(s, Proved(sources) && c.Matcher(confirmTimeout).askSites(ctx, sources)())
	}
}

// A Matcher looks up results for one query. It asks each site for its version
// at most once, and only after the query was asked, which is what makes a hit
// as good as a scan. It is safe for concurrent use.
type Matcher struct {
	Began time.Time // before it asked anything

	cache    *Cache
	patience time.Duration

	mu    sync.Mutex
	sites map[string]func() versions
}

// Matcher returns a matcher for a query that has already been asked. It waits
// for a site no longer than patience.
func (c *Cache) Matcher(patience time.Duration) *Matcher {
	return &Matcher{cache: c, Began: time.Now(), patience: min(patience, confirmTimeout), sites: map[string]func() versions{}}
}

// Match returns the stored result if every site that it was read from is
// unchanged, and holds agrees to its basis.
func (m *Matcher) Match(ctx context.Context, key Key, holds func(basis []byte) bool) (Result, bool) {
	result, digest, held := m.cache.Held(key)
	if !held || !Proved(result.Sources) {
		return Result{}, false
	}
	unchanged := m.confirm(ctx, result.Sources)
	if holds != nil && !holds(result.Basis) || !unchanged() {
		return Result{}, false
	}
	result.Confirmed = m.Began
	m.cache.Renew(key, digest, m.Began)
	return result, true
}

// confirm starts asking about the sources. A dial-out host leaves that to its
// relay, which it trusts to manage its queries anyway, so that its thin link
// carries one message and not a tunnel to each site.
func (m *Matcher) confirm(ctx context.Context, sources []Source) (verdict func() bool) {
	self := m.cache.host.Name()
	relay, attached := m.cache.host.Node().Relay()
	if !attached || !slices.ContainsFunc(sources, func(s Source) bool { return s.Site != self }) || relay.Name == self {
		return m.askSites(ctx, sources)
	}
	answer := make(chan bool, 1)
	go func() { answer <- ask[bool](ctx, m, relay.Name, confirmService, wire.Marshal(sources)) }()
	return func() bool { return <-answer }
}

func (m *Matcher) askSites(ctx context.Context, sources []Source) (verdict func() bool) {
	answers := make(chan bool, len(sources))
	for _, s := range sources {
		go func() {
			now := m.versionsAt(ctx, s.Site)
			answers <- s.Store && s.Version == now.Store || !s.Store && s.Version == now.Database
		}()
	}
	return func() bool {
		for range sources {
			if !<-answers {
				return false
			}
		}
		return true
	}
}

func (m *Matcher) versionsAt(ctx context.Context, site string) versions {
	m.mu.Lock()
	once := m.sites[site]
	if once == nil {
		once = sync.OnceValue(func() versions {
			if site == m.cache.host.Name() {
				return m.cache.versions(ctx)
			}
			return ask[versions](ctx, m, site, versionService, nil)
		})
		m.sites[site] = once
	}
	m.mu.Unlock()
	return once()
}

// ask gives a host's answer, or the zero value, which confirms nothing.
func ask[Answer any](ctx context.Context, m *Matcher, host, service string, request []byte) (none Answer) {
	ctx, cancel := context.WithTimeout(ctx, m.patience)
	defer cancel()
	s, err := m.cache.host.Node().Dial(ctx, host, service)
	if err != nil {
		return none
	}
	context.AfterFunc(ctx, func() { _ = s.Close() })
	if request != nil && wire.WriteFrame(s, request) != nil || s.CloseWrite() != nil {
		return none
	}
	answer, err := wire.Receive[Answer](bufio.NewReaderSize(s, 128), maxVersions)
	if err != nil {
		return none
	}
	return answer
}
