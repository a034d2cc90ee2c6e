//go:build wide && unix

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
)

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
	depots := joinMany(t, hq, "depot", crowdDepots, transport.Config{Listen: "127.0.0.1:0"})
	shops := joinMany(t, hq, "shop", crowdShops, transport.Config{})
	forEach(t, len(shops), func(i int) (err error) {
		// With 200 hosts on a busy machine, a handshake can time out.
		for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); {
			if err = shops[i].Attach(t.Context(), depotOf(i)); err == nil {
				break
			}
		}
		return err
	})
	for _, node := range slices.Concat(depots[:offlineDepots], shops[:offlineShops]) {
		check(t, node.Close())
	}
	return pageURL(t, hq)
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
