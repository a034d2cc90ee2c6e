//go:build wide

package main

import (
	"encoding/csv"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
)

func TestListings(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, shop := f.Add("hq"), f.Add("shop", hostdtest.DialOut(), hostdtest.Tags("shop"))
	shop.Run("exec", "CREATE TABLE stock (n); INSERT INTO stock VALUES (9007199254740993)")
	hq.Run("view", "create", "units", "SELECT n FROM stock")
	detach(hq, "agent.receive()")
	order := strings.TrimSpace(hq.Run("exec", "--on", "hq,tag:shop", "--detach", "CREATE TABLE notes (n)"))

	t.Run("each has the same columns in every format", func(t *testing.T) {
		for _, listing := range [][]string{
			{"status"}, {"hosts"}, {"ps"}, {"ps", "--all"}, {"tables"}, {"query", "SELECT n FROM stock"}, {"query", "--each", "SELECT n FROM stock"},
			{"hot"}, {"exec", "SELECT n FROM units"}, {"wait", order}, {"progress", order}, {"view", "list"},
		} {
			heading, _, _ := strings.Cut(hq.Run(listing...), "\n")
			records, err := csv.NewReader(strings.NewReader(hq.Run(append(listing, "--format", "csv")...))).ReadAll()
			check(t, err)
			objects := hostdtest.Rows[map[string]json.RawMessage](hq, listing...)
			if len(records) < 2 || len(objects) == 0 || !slices.Equal(strings.Fields(heading), records[0]) ||
				!slices.Equal(slices.Sorted(maps.Keys(objects[0])), slices.Sorted(slices.Values(records[0]))) {
				t.Errorf("%q gives %q, %q and %s", listing, heading, records, objects)
			}
		}
		wantParts(t, hq.Run("query", "--format", "json", "SELECT n FROM stock"), `{"n":9007199254740993}`)
	})

	t.Run("hosts fills every column", func(t *testing.T) {
		shop.Run("drain")
		type row struct {
			hostRow
			Version, Address string
			RTT              float64
			Load             *float64
			In               int    `json:"bytes_in"`
			Out              int    `json:"bytes_out"`
			LastSeen         string `json:"last_seen"`
		}
		rows := hostdtest.Rows[row](hq, "hosts")
		if self := rows[0]; self.Role != "admin" || self.Zone != "*" || !strings.HasPrefix(self.Address, "127.0.0.1:") || self.Trouble != "" {
			t.Errorf("hq is listed as %+v", self)
		}
		if peer := rows[1]; !peer.Online || peer.Version != transport.Version || peer.Relay != "hq" || peer.RTT <= 0 || peer.Load == nil ||
			peer.In == 0 || peer.Out == 0 || peer.LastSeen == "" || peer.Trouble != "draining" {
			t.Errorf("shop is listed as %+v", peer)
		}
		shop.Run("drain", "--cancel")
		wantText(t, hostSeenFrom(hq, "shop").Trouble, "")
	})
}
