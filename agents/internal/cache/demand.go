package cache

import (
	"bufio"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	// hotFrequency makes a query hot at its third asking in quick succession.
	hotFrequency = 2.5

	demandService = "demand/1"
	reportPeriod  = time.Second
	maxReported   = 256      // distinct queries in one report
	maxRequest    = 16 << 10 // of a query that is reported
	maxTimes      = 1 << 16
)

// Query returns the question of a whole query. Its key derives from the
// request, so no peer can file one query under the key of another.
func Query(text string, request []byte) Question {
	return Question{Key: KeyOf(request), Text: text, Request: request}
}

// An asking tells a listening host what one of its clients wanted, so that
// it broadcasts what is hot among them all.
type asking struct {
	Text    string
	Request []byte
	Times   uint32
}

type demand struct {
	mu         sync.Mutex
	unreported map[Key]asking
	heated     chan struct{}
}

// Asked counts a query that was answered with the network's help.
func (c *Cache) Asked(q Question) {
	c.countQuery(q, 1)
	if c.host.Node().Self().Listening || len(q.Request) > maxRequest || len(q.Text) > maxRequest {
		return
	}
	d := &c.demand
	d.mu.Lock()
	defer d.mu.Unlock()
	if a, known := d.unreported[q.Key]; known || len(d.unreported) < maxReported {
		d.unreported[q.Key] = asking{q.Text, q.Request, a.Times + 1}
	}
}

func (c *Cache) countQuery(q Question, times float64) {
	if f := c.Count(q, times); f >= hotFrequency && f-times < hotFrequency {
		select {
		case c.demand.heated <- struct{}{}:
		default:
		}
	}
}

// Hot returns the whole queries that are frequent, the most frequent first.
func (c *Cache) Hot() []Row {
	return slices.DeleteFunc(c.Rows(hotFrequency), func(r Row) bool { return r.Request == nil })
}

// Heated is ready when a query has become hot. It serves one receiver.
func (c *Cache) Heated() <-chan struct{} { return c.demand.heated }

// report sends the askings since the last report. One that is lost only makes
// its queries look less frequent.
func (c *Cache) report(ctx context.Context) {
	d := &c.demand
	d.mu.Lock()
	askings := slices.Collect(maps.Values(d.unreported))
	clear(d.unreported)
	d.mu.Unlock()
	if len(askings) == 0 {
		return
	}
	relay, attached := c.host.Node().Relay()
	if !attached {
		return
	}
	s, err := c.host.Node().Dial(ctx, relay.Name, demandService)
	if err != nil {
		return
	}
	_ = wire.Send(s, askings)
	_ = s.Close()
}

func (c *Cache) serveDemand(_ context.Context, s transport.Stream) {
	askings, err := wire.Receive[[]asking](bufio.NewReader(s), maxReported*3*maxRequest)
	if err != nil || c.Off() {
		return
	}
	for _, a := range askings {
		c.countQuery(Query(a.Text, a.Request), float64(min(a.Times, maxTimes)))
	}
}
