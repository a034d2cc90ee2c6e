// Package web serves a host's view of the fleet over HTTP: Prometheus metrics
// and a status page. Nothing here changes anything.
package web

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/agents/view"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/transport"
)

//go:embed page
var embedded embed.FS

const (
	maxAgents  = 500
	maxHot     = 10
	maxRunning = 5 // queries
)

// A state is all that the page shows.
type state struct {
	Name        string
	Trouble     string
	Now         time.Time
	Hosts       []host
	Agents      []runtime.Agent
	AgentCount  int
	Unreachable []string // hosts whose agents are not listed
	Queries     []query.Trace
	Views       []view.Status
	Hot         []hotQuery
}

type host struct {
	transport.Peer
	Box *box // of a listening host's zone
}

type box struct{ X, Y, Width, Height float64 }

type hotQuery struct {
	Text      string
	Frequency float64
	Hits      uint64
}

// An observer reads a host.
type observer struct {
	host    *runtime.Host
	builtIn *agents.Agents
	survey  survey
}

func (o *observer) state(ctx context.Context, fleetWide bool) state {
	s := state{
		Name: o.host.Name(), Trouble: o.host.Trouble(), Now: time.Now(),
		Hosts: place(o.host.Node().Peers()),
		Views: o.builtIn.Views.List(),
	}
	if fleetWide {
		s.Agents, s.Unreachable = o.survey.agents(ctx, o.host)
	} else {
		s.Agents = o.host.Agents()
	}
	s.Queries = append(o.running(ctx, s.Agents), o.builtIn.Queries.Recent()...)
	s.AgentCount = len(s.Agents)
	s.Agents = s.Agents[:min(len(s.Agents), maxAgents)]
	for _, row := range o.builtIn.Cache.Hot() {
		if len(s.Hot) < maxHot {
			s.Hot = append(s.Hot, hotQuery{row.Text, row.Frequency, row.Hits})
		}
	}
	return s
}

// running reads how far this host's unfinished queries have got, the detached ones too.
func (o *observer) running(ctx context.Context, live []runtime.Agent) (traces []query.Trace) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, a := range live {
		if a.Label != string(query.QueryJob) || a.ID != a.ID.Root() || a.Launcher != o.host.Name() || len(traces) == maxRunning {
			continue
		}
		if t, err := o.builtIn.Queries.Trace(ctx, a.ID); err == nil && t.Job == query.QueryJob && t.End.IsZero() {
			t.SQL = cmp.Or(t.SQL, "detached query "+string(a.ID))
			traces = append(traces, t)
		}
	}
	return traces
}

func place(peers []transport.Peer) []host {
	hosts := make([]host, len(peers))
	for i, p := range peers {
		hosts[i].Peer = p
		if p.Zone != "" {
			hosts[i].Box = boxOf(p.Zone)
		}
	}
	return hosts
}

// boxOf places a zone in the unit square, halving the width and the height by turns.
func boxOf(zone string) *box {
	b := &box{Width: 1, Height: 1}
	for i, bit := range strings.TrimPrefix(zone, "*") {
		start, size := &b.X, &b.Width
		if i%2 == 1 {
			start, size = &b.Y, &b.Height
		}
		if *size /= 2; bit == '1' {
			*start += *size
		}
	}
	return b
}

func routes(observe func(ctx context.Context, fleetWide bool) state, metrics http.Handler) http.Handler {
	page, _ := fs.Sub(embedded, "page") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /state", gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(observe(r.Context(), r.URL.Query().Has("fleet"))) // fails only if the viewer left
	})))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}
