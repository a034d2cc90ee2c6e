//go:build wide && unix

package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
)

var liveCrowd = flag.Bool("page.live", false, "have the page's 196 extra hosts really join, which needs an idle machine")

// The crowd brings a fleet of four to 200 hosts, with 16 zones. The first few of each kind are offline.
const (
	crowdDepots, offlineDepots = 13, 3
	crowdShops, offlineShops   = 183, 6
)

func depotOf(shop int) string {
	return fmt.Sprint("depot-", 1+offlineDepots+shop%(crowdDepots-offlineDepots))
}

// addCrowd returns where to find hq's page with the crowd on it.
func addCrowd(t *testing.T, hq *hostdtest.Host) string {
	if !*liveCrowd {
		return inventCrowd(t, pageURL(t, hq))
	}
	depots := joinMany(t, hq, "depot", crowdDepots, transport.Config{Listen: "127.0.0.1:0"})
	shops := joinMany(t, hq, "shop", crowdShops, transport.Config{})
	forEach(t, len(shops), func(i int) error { return shops[i].Attach(t.Context(), depotOf(i)) })
	for _, node := range slices.Concat(depots[:offlineDepots], shops[:offlineShops]) {
		check(t, node.Close())
	}
	return pageURL(t, hq)
}

// inventCrowd serves the page through a proxy that adds made-up hosts to its state.
func inventCrowd(t *testing.T, page string) string {
	target, err := url.Parse(page)
	check(t, err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Accept-Encoding")
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(r *http.Response) (err error) {
			if r.Request.URL.Path != "/state" {
				return nil
			}
			state, err := withCrowd(r.Body)
			_ = r.Body.Close()
			r.Body = io.NopCloser(strings.NewReader(state))
			r.Header.Del("Content-Length")
			return err
		},
	})
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func withCrowd(from io.Reader) (string, error) {
	type box struct{ X, Y, Width, Height float64 }
	var hosts []struct {
		transport.Peer
		Box *box
	}
	var state map[string]json.RawMessage
	if err := json.NewDecoder(from).Decode(&state); err != nil {
		return "", err
	}
	if err := json.Unmarshal(state["Hosts"], &hosts); err != nil {
		return "", err
	}
	known := len(hosts)
	hosts = slices.Grow(hosts, crowdDepots+crowdShops)[:known+crowdDepots+crowdShops]
	for i := range crowdDepots {
		h := &hosts[known+i]
		h.Name, h.Online, h.Listening = fmt.Sprint("depot-", i+1), i >= offlineDepots, true
	}
	for i := range crowdShops {
		h := &hosts[known+crowdDepots+i]
		h.Name, h.Online, h.Relay = fmt.Sprint("shop-", i+1), i >= offlineShops, depotOf(i)
	}
	zones := 0
	for i := range hosts {
		if h := &hosts[i]; h.Listening {
			h.Zone, h.Box = fmt.Sprintf("%04b", zones), &box{}
			h.Box.X, h.Box.Y, h.Box.Width, h.Box.Height = transport.ZoneRect(h.Zone)
			zones++
		}
	}
	state["Hosts"], _ = json.Marshal(hosts) // it was just decoded
	text, err := json.Marshal(state)
	return string(text), err
}

// joinMany joins hosts that are only their place in the network, which is all that the page shows of them.
func joinMany(t *testing.T, hq *hostdtest.Host, tag string, n int, config transport.Config) []*transport.Node {
	token, root := strings.TrimSpace(hq.Run("invite", "--uses", fmt.Sprint(n), "--tag", tag)), t.TempDir()
	nodes := make([]*transport.Node, n)
	forEach(t, n, func(i int) error {
		name := fmt.Sprint(tag, "-", i+1)
		joined, err := transport.Join(t.Context(), filepath.Join(root, name), name, token, config, time.Minute)
		if err == nil {
			nodes[i], err = transport.Open(filepath.Join(root, name), joined, nil)
		}
		return err
	})
	t.Cleanup(func() { forEach(t, n, func(i int) error { return nodes[i].Close() }) })
	forEach(t, n, func(i int) error { nodes[i].Start(); return nil })
	return nodes
}

func forEach(t *testing.T, n int, do func(i int) error) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	check(t, group.Wait())
}
