package air

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
)

var (
	update = flag.Bool("update", false, "rewrite the golden files")

	noon    = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	secret  = [32]byte{1}
	station = StationID{2}
	signer  = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
)

func transmitter(key ed25519.PrivateKey, secret [32]byte) *Transmitter {
	return &Transmitter{NewSeal(secret, station), func(m []byte) []byte { return ed25519.Sign(key, m) }, 1}
}

func tuner(s Store, newest uint64) *Tuner {
	verify := func(m, sig []byte) bool { return ed25519.Verify(signer.Public().(ed25519.PublicKey), m, sig) }
	return NewTuner(NewSeal(secret, station), verify, s, newest)
}

type shelf map[cache.Key]Item

func (s shelf) Put(item Item) { s[item.Key] = item }

func (s shelf) Renew(key cache.Key, digest cache.Key, confirmed time.Time) bool {
	item, held := s[key]
	if held = held && cache.KeyOf(item.Data) == digest; held {
		s[key] = Item{key, item.Data, confirmed}
	}
	return held
}

func (s shelf) holds(items []Item) bool {
	return !slices.ContainsFunc(items, func(item Item) bool {
		got, held := s[item.Key]
		return !held || !bytes.Equal(got.Data, item.Data) || !got.Confirmed.Equal(item.Confirmed)
	})
}

func randomItems(seed byte, sizes ...int) []Item {
	random := rand.NewChaCha8([32]byte{seed})
	var items []Item
	for i, size := range sizes {
		data := make([]byte, size)
		_, _ = random.Read(data)
		items = append(items, Item{cache.Key{byte(i)}, data, noon.Add(-time.Minute)})
	}
	return items
}

// flat gives each item one turn, with an index before every eighth.
func flat(t testing.TB, items []Item) *Cycle {
	var order []uint8
	for i := range items {
		if i%8 == 0 {
			order = append(order, indexTurn)
		}
		order = append(order, uint8(i+1))
	}
	c, err := NewCycle(items, order)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func packets(tx *Transmitter, c *Cycle) (all [][]byte) {
	for position := range c.Length() {
		all = append(all, tx.Packet(c, position, noon))
	}
	return all
}

// listen returns how many packets the tuner chose to read.
func listen(tu *Tuner, all [][]byte, now time.Time) (read int) {
	for _, packet := range all {
		if label, _ := ReadLabel(packet); tu.Wants(label.Number) && tu.Read(packet, now) == nil {
			read++
		}
	}
	return read
}

func TestEverythingArrivesThroughLossRepeatsAndReordering(t *testing.T) {
	for seed := range byte(4) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		items := randomItems(seed, append([]int{0, 1, partSize, partSize + 1, 60_000}, slices.Repeat([]int{300}, 40)...)...)
		items[7].Data = items[6].Data // two questions with one answer
		tx, c, store := transmitter(signer, secret), flat(t, items), shelf{}
		tu := tuner(store, 0)
		for cycle := 0; !store.holds(items); cycle++ {
			if cycle == 30 {
				t.Fatalf("seed %d: %d of %d items after %d cycles", seed, len(store), len(items), cycle)
			}
			var heard [][]byte
			for _, packet := range packets(tx, c) {
				if len(packet) > 1200 {
					t.Fatalf("a packet has %d bytes", len(packet))
				}
				for random.Float64() < 0.6 { // none, one or several copies
					heard = slices.Insert(heard, max(0, len(heard)-random.IntN(3)), packet)
				}
			}
			listen(tu, heard, noon)
		}
	}
}

func TestATunerReadsOnlyTheIndexAndWhatChanged(t *testing.T) {
	items := randomItems(0, slices.Repeat([]int{3 * partSize}, 40)...)
	tx, store := transmitter(signer, secret), shelf{}
	tu := tuner(store, 0)
	indexLength := Packets(len(flat(t, items).contents[0]))

	// Joining inside the first item costs one packet to find the index.
	first := append(packets(tx, flat(t, items))[indexLength+1:], packets(tx, flat(t, items))...)
	if read, want := listen(tu, first, noon), 1+indexLength+1+40*3; read != want || !store.holds(items) {
		t.Fatalf("a new listener read %d packets for %d items, want %d for 40", read, len(store), want)
	}

	for i := range items {
		items[i].Confirmed = noon
	}
	items[20].Data = randomItems(1, 2*partSize)[0].Data
	if read, want := listen(tu, packets(tx, flat(t, items)), noon), indexLength+2; read != want || !store.holds(items) {
		t.Fatalf("after one change it read %d packets, want %d; up to date: %v", read, want, store.holds(items))
	}
}

func TestForgedPacketsAreDropped(t *testing.T) {
	items := randomItems(0, 20)
	c, store := flat(t, items), shelf{}
	tu := tuner(store, 0)
	genuine := packets(transmitter(signer, secret), c)

	member := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{9}, ed25519.SeedSize))
	forged := slices.Concat(packets(transmitter(member, secret), c), packets(transmitter(signer, [32]byte{9}), c))
	for i := range genuine[0] {
		altered := slices.Clone(genuine[0])
		altered[i] ^= 0x80
		forged = append(forged, altered, genuine[0][:i])
	}
	for i, packet := range forged {
		if err := tu.Read(packet, noon); !errors.Is(err, errForged) {
			t.Fatalf("forgery %d: %v", i, err)
		}
	}
	if listen(tu, genuine, noon); !store.holds(items) {
		t.Error("forgeries kept the genuine packets out")
	}
	if bytes.Contains(genuine[1], items[0].Data) {
		t.Error("a result travels in the clear")
	}
}

func TestReplayedPacketsAreDropped(t *testing.T) {
	tx, store := transmitter(signer, secret), shelf{}
	old, current := randomItems(0, 20), randomItems(1, 20)
	recorded := slices.Concat(packets(tx, flat(t, old)), packets(tx, flat(t, current)))
	tu := tuner(store, 0)
	listen(tu, recorded, noon)

	for name, tu := range map[string]*Tuner{"running": tu, "restarted": tuner(store, tu.Newest())} {
		for i, packet := range recorded {
			if err := tu.Read(packet, noon); !errors.Is(err, errReplayed) {
				t.Errorf("%s, packet %d: %v", name, i, err)
			}
		}
	}
	if !store.holds(current) {
		t.Error("a replay changed the store")
	}
}

func TestAnAgeIsNeverUnderstated(t *testing.T) {
	items := randomItems(0, 20) // a minute old when sent
	for offset, want := range map[time.Duration]time.Duration{
		0:                time.Minute,
		time.Hour:        time.Hour + time.Minute, // recorded, and played late
		-2 * time.Second: time.Minute,             // the listener's clock is a little behind
	} {
		store, now := shelf{}, noon.Add(offset)
		listen(tuner(store, 0), packets(transmitter(signer, secret), flat(t, items)), now)
		if age := now.Sub(store[cache.Key{}].Confirmed); age != want {
			t.Errorf("heard %v after it was sent: age %v, want %v", offset, age, want)
		}
	}
	packet := packets(transmitter(signer, secret), flat(t, items))[0]
	if err := tuner(shelf{}, 0).Read(packet, time.Unix(0, 0)); !errors.Is(err, errClock) {
		t.Errorf("a listener in 1970: %v", err)
	}
}

func TestBadOrdersAreRefused(t *testing.T) {
	for _, order := range [][]uint8{nil, {1}, {indexTurn, 2}} {
		if _, err := NewCycle(randomItems(0, 1), order); err == nil {
			t.Errorf("order %v was accepted", order)
		}
	}
}

func TestGoldenPackets(t *testing.T) {
	const path = "testdata/cycle.v1"
	items := []Item{{cache.Key{7}, []byte("an answer"), noon.Add(-time.Second)}}
	if *update {
		if err := os.WriteFile(path, bytes.Join(packets(transmitter(signer, secret), flat(t, items)), []byte("\n--\n")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	golden, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	store := shelf{}
	if listen(tuner(store, 0), bytes.Split(golden, []byte("\n--\n")), noon); !store.holds(items) {
		t.Errorf("the stored cycle gave %v", slices.Collect(maps.Values(store)))
	}
}

// FuzzTuner plays a station that signs nonsense, which gets past the seal.
func FuzzTuner(f *testing.F) {
	c := flat(f, randomItems(0, 20, 2000))
	f.Add(c.contents[0], uint32(c.Length()), uint32(0), uint32(0), true)
	f.Add(c.contents[1], uint32(c.Length()), uint32(1), uint32(0), false)
	f.Fuzz(func(t *testing.T, data []byte, length, position, part uint32, isIndex bool) {
		seal := NewSeal(secret, station)
		sign := func([]byte) []byte { return make([]byte, signatureSize) }
		tu := NewTuner(seal, func(_, _ []byte) bool { return true }, shelf{}, 0)
		_ = tu.Read(data, noon)
		for number := uint64(100); number < 104; number++ {
			h := heading{0, position, length, 1, isIndex, cache.KeyOf(data), uint32(len(data)), part}
			_ = tu.Read(seal.close(number, h, data, sign), noon)
			isIndex = !isIndex
			for ahead := range uint64(8) {
				tu.Wants(number + ahead)
			}
		}
	})
}
