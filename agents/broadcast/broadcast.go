// Package broadcast sends a listening host's hot results to those who might
// want them, and stores the ones that this host hears. broadcast.lua runs each
// cycle and schedule.lua orders it. There are two carriers: the QUIC link of
// an attached client, and one-way UDP.
package broadcast

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime"
)

var (
	//go:embed broadcast.lua
	agentSource string
	//go:embed schedule.lua
	scheduleSource string
)

const (
	defaultPeriod = 10 * time.Second
	minPeriod     = 10 * time.Millisecond
	defaultRate   = 32 << 10

	maxHot    = 64      // results in a cycle
	maxResult = 1 << 20 // bytes of one
)

// Config is the [broadcast] table of hostd.toml. The zero value is the
// default: results go over QUIC links, and there is no UDP carrier.
type Config struct {
	Off       bool         `toml:"off"`
	Period    string       `toml:"period"`    // between cycles, such as "10s"
	Always    []string     `toml:"always"`    // queries to send however seldom they are asked
	Send      []string     `toml:"send"`      // UDP addresses, unicast or multicast
	Rate      runtime.Size `toml:"rate"`      // a second, to each of them
	Listen    string       `toml:"listen"`    // a UDP address or multicast group
	Interface string       `toml:"interface"` // for multicast
	Trust     string       `toml:"trust"`     // stations to believe, beside admins and this host's relay and home
}

// A Service is a runtime.Module: this host as a station and as a listener.
type Service struct {
	config  Config
	cache   *cache.Cache
	queries *query.Service
	host    *runtime.Host
	sockets []net.PacketConn

	cycles, resultsSent, resultsStored                     atomic.Uint64
	packetsSent, packetsHeard, packetsRead, packetsDropped atomic.Uint64
}

// New returns a service to install in one host, after the cache and queries.
func New(c Config, results *cache.Cache, queries *query.Service) *Service {
	return &Service{config: c, cache: results, queries: queries}
}

// Install checks the configuration and opens the carriers.
func (s *Service) Install(h *runtime.Host) error {
	s.host = h
	period, err := time.ParseDuration(cmp.Or(s.config.Period, defaultPeriod.String()))
	if err != nil || period < minPeriod {
		return fmt.Errorf("broadcast.period is %q; give a duration of at least %v, such as \"10s\"", s.config.Period, minPeriod)
	}
	if err := h.ProvideLua("broadcast.schedule", scheduleSource); err != nil {
		return err
	}
	if s.config.Off {
		return nil
	}
	if s.cache.Off() {
		if s.config.Listen != "" || len(s.config.Send) > 0 {
			return errors.New("broadcast.send and broadcast.listen need the cache, and cache.off is set")
		}
		return nil
	}

	station := newStation(s, period)
	if len(s.config.Send) > 0 {
		if station.carrier, err = s.openCarrier(); err != nil {
			return err
		}
		h.Go(station.carrier.run)
	}
	if s.config.Listen != "" {
		r, err := s.openReceiver()
		if err != nil {
			return errors.Join(err, s.Close())
		}
		h.Go(r.run)
	}
	h.ProvideFuncs("broadcast.station", station.functions())
	h.Node().Handle(linkService, station.serveLink)
	h.Go(station.run)
	if self := h.Node().Self(); !self.Listening && !self.Metered {
		h.Go(s.subscribe)
	}
	return nil
}

// Close closes the UDP sockets.
func (s *Service) Close() error {
	for _, socket := range s.sockets {
		_ = socket.Close() // the receiver closes its own to stop reading
	}
	return nil
}

// Stats counts since the host started.
type Stats struct {
	Cycles         uint64
	ResultsSent    uint64 // whole results, over QUIC links
	ResultsStored  uint64 // from either carrier
	PacketsSent    uint64
	PacketsHeard   uint64
	PacketsRead    uint64 // the others were skipped by their label
	PacketsDropped uint64 // forged, replayed or from a station that is not trusted
}

// Stats returns the counters.
func (s *Service) Stats() Stats {
	return Stats{
		s.cycles.Load(), s.resultsSent.Load(), s.resultsStored.Load(),
		s.packetsSent.Load(), s.packetsHeard.Load(), s.packetsRead.Load(), s.packetsDropped.Load(),
	}
}

// store keeps a result that was heard. It has no sources, so only a query
// that accepts its age will use it.
func (s *Service) store(key cache.Key, text string, data []byte, confirmed time.Time) {
	s.cache.Keep(cache.Question{Key: key, Text: text}, cache.Result{Data: data, Confirmed: confirmed})
	s.resultsStored.Add(1)
}
