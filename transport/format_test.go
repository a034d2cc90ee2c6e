package transport

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sojourn-agents/sojourn/transport/internal/directory"
	"github.com/sojourn-agents/sojourn/transport/internal/roster"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// samples returns one of everything that is stored or sent, by name.
func samples() map[string][]byte {
	id := identity{Seed: [32]byte{1}, FleetSecret: [32]byte{2}}
	key := roster.KeyOf(id.private())
	id.Fleet = key
	entries := roster.New(key).Sign(id.private(), time.Unix(1, 0), roster.Entry{
		Kind: roster.Enrol, Host: key, Name: "hq", Admin: true, Address: "hq.example:7400", Tags: []string{"office"}, Token: 3, Value: []byte{4},
	})
	members, _, _ := roster.New(key).Merge(entries)
	stamp := directory.Stamp{ID: directory.ID{Owner: key, Kind: directory.Note, Topic: "schema"}, Version: 5}
	records := []directory.Signed{directory.Sign(id.private(), stamp, directory.Content{
		Relay: "hq", Tables: []string{"orders"}, Dropped: []string{"stock"}, Value: []byte{6}, Links: []directory.Contact{{Name: "shop", Software: "1.2.3"}},
	})}
	n := &Node{id: id, private: id.private()}
	terms := wire.Marshal(terms{7, 8, Invitation{true, []string{"shop"}, 9, time.Hour, "old"}})
	pass, print, pulse := pass{terms, n.seal(terms)}, fingerprintOf(key), beat{true, 0.5, idlePace, 1 << 60}
	secret := n.Secret("purpose")
	return map[string][]byte{
		"file identity": append([]byte(identityHeader), wire.Marshal(id)...),
		"file roster":   members.Encode(),
		"file directory": append([]byte(memoryHeader), wire.Marshal(memory{
			records, []parcel{{stamp.ID, directory.HostPoint("hq")}}, []sighting{{key, "1.2.3", "hq", "192.0.2.1:9", 10}}, "hq",
		})...),
		"token":         []byte(token{print, print, []string{"hq.example:7400"}, pass}.String()),
		"knock":         n.knockOf("hq"),
		"signature":     n.Sign([]byte("message")),
		"secret":        secret[:],
		"edition":       wire.Marshal(edition{protocol, "1.2.3"}),
		"hello":         wire.Marshal(hello{"no", entries, 11, 12, pulse}),
		"door request":  wire.Marshal(doorRequest{protocol, print, print}),
		"door reply":    wire.Marshal(doorReply{"no", true}),
		"application":   wire.Marshal(application{pass, "shop", "shop.example:7400", true}),
		"admission":     wire.Marshal(admission{"no", true, key, id.FleetSecret, entries}),
		"report":        wire.Marshal([]report{{"shop", "1.2.3", "hq", true}}),
		"finding":       wire.Marshal(finding{true, []string{"hq"}, 13, records}),
		entriesService:  wire.Marshal(entries),
		waveService:     wire.Marshal(wave{entries, []uint32{shortKey(key)}}),
		digestService:   wire.Marshal(members.Digest()),
		offerService:    wire.Marshal(rosterOffer{entries, members.Hashes()}),
		relayService:    wire.Marshal(key),
		attachService:   wire.Marshal(nothing{}),
		registerService: wire.Marshal(registration{stamp.ID, records}),
		routeService:    wire.Marshal(errand{stamp.ID.Point("hq"), "orders", stamp, records, []roster.Key{key}}),
		compareService:  wire.Marshal(comparison{records, scopeKept, directory.TablePoint("orders"), []directory.Stamp{stamp}, members.Digest()}),
	}
}

// A difference here needs a new protocol number or file header.
func TestFormats(t *testing.T) {
	const path = "testdata/formats.golden"
	var got bytes.Buffer
	all := samples()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		fmt.Fprintf(&got, "%s: %x\n", name, all[name])
	}
	if *update {
		if err := os.WriteFile(path, got.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(string(must(os.ReadFile(path))), got.String()); diff != "" {
		t.Error(diff)
	}
}

func TestFilesOfAnotherVersionAreRefused(t *testing.T) {
	t.Parallel()
	for _, name := range []string{identityFile, rosterFile} {
		f := newFleet(t)
		f.stop("hq")
		path := f.dir("hq") + "/" + name
		f.ok(os.WriteFile(path, bytes.Replace(must(os.ReadFile(path)), []byte(" 1\n"), []byte(" 2\n"), 1), 0o600))
		_, err := Open(f.dir("hq"), f.configs["hq"], nil)
		f.fails(err, path)
		_, err = Init(f.dir("hq"), "hq", Config{})
		f.fails(err, path)
	}
}

func FuzzToken(f *testing.F) {
	f.Add(string(samples()["token"]))
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := parseToken(text); err == nil && !cmp.Equal(must(parseToken(parsed.String())), parsed) {
			t.Error("a token does not survive printing")
		}
	})
}

// Whatever frame a member sends to any of the network's services, or as a
// heartbeat, the host goes on serving.
func FuzzFrames(f *testing.F) {
	fleet := newFleet(f)
	shop := fleet.add("shop", dialsOut)
	services := slices.Sorted(maps.Keys(shop.services))
	for i, service := range services {
		f.Add(uint8(i), samples()[service])
	}
	f.Fuzz(func(t *testing.T, service uint8, payload []byte) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		s := must(shop.openTo(ctx, shop.fleet.Load().Named("hq"), services[int(service)%len(services)]))
		defer context.AfterFunc(ctx, s.close)()
		defer s.close()
		_ = s.link.conn.SendDatagram(payload)
		_ = wire.WriteFrame(s, payload)
		_ = s.CloseWrite()
		_, _ = io.Copy(io.Discard, s)
		if err := echo(ctx, shop, "hq", 10); err != nil {
			t.Error(err)
		}
	})
}
