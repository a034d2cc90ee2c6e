package cache

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	// HalfLife is how long a frequency takes to fade to half.
	HalfLife = time.Hour

	// A row costs this much of the table's size, beyond its text and result.
	rowOverhead = 512

	// Rows that nobody has used again are written at no more than this cost a save,
	// so that a stream of new queries does not compete with itself for the disk.
	unusedPerSave = 64 << 10

	// The format's version is in the keys; rows of another are never read.
	rowPrefix    = "1/row/"
	resultPrefix = "1/result/"
)

// A Key identifies a query or a subquery: the paper's msg_id.
type Key [16]byte

// KeyOf derives a key from everything that the result depends on.
func KeyOf(parts ...[]byte) Key {
	h := sha256.New()
	for _, part := range parts {
		h.Write(binary.AppendUvarint(nil, uint64(len(part))))
		h.Write(part)
	}
	return Key(h.Sum(nil)[:len(Key{})])
}

// A Question is a query, or one site's subqueries.
type Question struct {
	Key     Key
	Text    string
	Site    string // "" for a whole query
	Request []byte // enough to ask a whole query again
}

// A Result answers a question.
type Result struct {
	Data      []byte
	Basis     []byte    // what the plan was made from
	Sources   []Source  // none if it was heard in a broadcast, and cannot be confirmed
	Confirmed time.Time // it held every write committed before this
}

// Age returns how old a result may be. A clock that was set back makes that unknown.
func (r Result) Age(now time.Time) (age time.Duration, known bool) {
	// The monotonic clock stops while a laptop sleeps; the wall clock can be set back.
	wall := now.Round(0).Sub(r.Confirmed.Round(0))
	return max(wall, now.Sub(r.Confirmed)), wall >= 0
}

// A Row is a line of the query table.
type Row struct {
	Question
	Frequency float64 // times asked, each fading since
	Hits      uint64
	Updated   time.Time // of the result, else of the last asking
	Size      int       // of the result; 0 if there is none
}

// A row is stored without its result's data, which is read only on a hit.
type row struct {
	Question  Question
	Frequency float64 // as of Asked
	Asked     time.Time
	Hits      uint64
	Result    Result // Data is set only until it is saved
	Digest    Key    // of the data
	Size      int
}

func (r *row) frequency(now time.Time) float64 {
	return r.Frequency * math.Exp2(-float64(max(0, now.Sub(r.Asked)))/float64(HalfLife))
}

func (r *row) cost() int64 {
	return int64(rowOverhead + len(r.Question.Text) + len(r.Question.Request) + len(r.Result.Basis) + 64*len(r.Result.Sources) + r.Size)
}

// shelf is what the table uses of a runtime.Shelf.
type shelf interface {
	Get(key string) ([]byte, bool)
	Put(key string, value []byte)
	Delete(key string)
	Scan(prefix string) iter.Seq2[string, []byte]
}

// A Table is the paper's query table. Changes reach the shelf at a later save,
// off the path of a query; a crash before it costs only hits.
type Table struct {
	shelf shelf
	limit int64
	now   func() time.Time

	mu      sync.Mutex
	rows    map[Key]*row
	unsaved map[Key]struct{}
	size    int64
	credit  int64 // what may yet be written of unused rows
}

func openTable(s shelf, limit int64, now func() time.Time) *Table {
	t := &Table{shelf: s, limit: limit, now: now, rows: map[Key]*row{}, unsaved: map[Key]struct{}{}}
	for name, value := range s.Scan(rowPrefix) {
		r, err := wire.Unmarshal[row](value)
		if err != nil {
			s.Delete(resultPrefix + name[len(rowPrefix):])
			s.Delete(name)
			continue
		}
		t.rows[r.Question.Key] = &r
		t.size += r.cost()
	}
	t.trim()
	return t
}

// MaxResult returns the size of the largest result worth offering to Keep.
func (t *Table) MaxResult() int { return int(min(t.limit/8, 4<<20)) }

// Count adds to a question's frequency, and returns the new one.
func (t *Table) Count(q Question, times float64) (frequency float64) {
	t.change(q, func(r *row, now time.Time) {
		r.Frequency, r.Asked = r.frequency(now)+times, now
		frequency = r.Frequency
	})
	return frequency
}

// Keep stores a result, unless it is too large or a newer one is held.
func (t *Table) Keep(q Question, result Result) {
	if len(result.Data) == 0 || len(result.Data) > t.MaxResult() {
		return
	}
	digest := KeyOf(result.Data)
	t.change(q, func(r *row, now time.Time) {
		if r.Size > 0 && r.newerThan(result.Confirmed, now) {
			return
		}
		r.Result, r.Digest, r.Size = result, digest, len(result.Data)
	})
}

// A time in the future is from before the clock was set back, and counts for nothing.
func (r *row) newerThan(confirmed, now time.Time) bool {
	return r.Result.Confirmed.After(confirmed) && !r.Result.Confirmed.After(now)
}

// Renew notes that the result with this data's digest was still right at
// confirmed. It reports whether that is the result held.
func (t *Table) Renew(key, digest Key, confirmed time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.rows[key]
	if r == nil || r.Size == 0 || r.Digest != digest {
		return false
	}
	if !r.newerThan(confirmed, t.now()) {
		r.Result.Confirmed = confirmed
		t.unsaved[key] = struct{}{}
	}
	return true
}

// Knows reports whether the question has a row.
func (t *Table) Knows(key Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rows[key] != nil
}

func (t *Table) countHit(key Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.rows[key]; r != nil {
		r.Hits++
		t.unsaved[key] = struct{}{}
	}
}

// Held returns the stored result, however stale, and its digest.
func (t *Table) Held(key Key) (result Result, digest Key, ok bool) {
	t.mu.Lock()
	if r := t.rows[key]; r != nil && r.Size > 0 {
		result, digest, ok = r.Result, r.Digest, true
	}
	t.mu.Unlock()
	if !ok || result.Data != nil {
		return result, digest, ok
	}
	stored, _ := t.shelf.Get(resultPrefix + string(key[:]))
	if result.Data, ok = bytes.CutPrefix(stored, digest[:]); !ok {
		t.forgetResult(key, digest)
		return Result{}, Key{}, false
	}
	return result, digest, true
}

// forgetResult mends a row that a crash parted from its data.
func (t *Table) forgetResult(key, digest Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.rows[key]; r != nil && r.Digest == digest && r.Result.Data == nil {
		t.size -= r.cost()
		r.Result, r.Size = Result{}, 0
		t.size += r.cost()
	}
}

// Rows returns the rows of at least this frequency, the most frequent first.
func (t *Table) Rows(atLeast float64) []Row {
	t.mu.Lock()
	now := t.now()
	var rows []Row
	for _, r := range t.rows {
		if r.Frequency < atLeast || r.frequency(now) < atLeast {
			continue
		}
		updated := r.Asked
		if r.Size > 0 {
			updated = r.Result.Confirmed
		}
		rows = append(rows, Row{r.Question, r.frequency(now), r.Hits, updated, r.Size})
	}
	t.mu.Unlock()
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.Frequency, a.Frequency), bytes.Compare(a.Key[:], b.Key[:]))
	})
	return rows
}

// Size returns the number of rows, and the bytes that count against the limit.
func (t *Table) Size() (rows int, size int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.rows), t.size
}

func (t *Table) change(q Question, edit func(r *row, now time.Time)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	r := t.rows[q.Key]
	if r == nil {
		r = &row{Asked: now}
		t.rows[q.Key] = r
	} else {
		t.size -= r.cost()
	}
	if q.Text != "" || r.Question.Text == "" {
		r.Question = q
	}
	edit(r, now)
	t.size += r.cost()
	t.unsaved[q.Key] = struct{}{}
	t.trim()
}

// trim evicts the least frequent rows. It frees a tenth at once, so that
// the sort is paid for rarely.
func (t *Table) trim() {
	if t.size <= t.limit {
		return
	}
	type ranked struct {
		*row
		worth float64
	}
	now := t.now()
	all := make([]ranked, 0, len(t.rows))
	for _, r := range t.rows {
		// A result that is being broadcast is in demand elsewhere, and counts as asked once.
		lately := row{Frequency: 1, Asked: r.Result.Confirmed}
		all = append(all, ranked{r, max(r.frequency(now), lately.frequency(now))})
	}
	slices.SortFunc(all, func(a, b ranked) int { return cmp.Compare(a.worth, b.worth) })
	for _, r := range all {
		if t.size <= t.limit-t.limit/10 {
			break
		}
		t.size -= r.cost()
		delete(t.rows, r.Question.Key)
		t.unsaved[r.Question.Key] = struct{}{}
	}
}

// save writes what changed, but for some unused rows. flush writes those too.
func (t *Table) save()  { t.saveRows(false) }
func (t *Table) flush() { t.saveRows(true) }

func (t *Table) saveRows(all bool) {
	var keys []Key
	t.mu.Lock()
	t.credit = min(t.credit, 0) + unusedPerSave
	for key := range t.unsaved {
		if r := t.rows[key]; r != nil && r.Hits == 0 && r.Frequency <= 1 && !all {
			if t.credit <= 0 {
				continue
			}
			t.credit -= r.cost()
		}
		keys = append(keys, key)
	}
	t.mu.Unlock()
	for _, key := range keys {
		t.saveRow(key)
	}
}

// A row is written before its data and deleted after it, so no crash leaves
// data that nothing will ever delete.
func (t *Table) saveRow(key Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	name, r := string(key[:]), t.rows[key]
	delete(t.unsaved, key)
	if r == nil {
		t.shelf.Delete(resultPrefix + name)
		t.shelf.Delete(rowPrefix + name)
		return
	}
	data := r.Result.Data
	r.Result.Data = nil
	t.shelf.Put(rowPrefix+name, wire.Marshal(r))
	if data != nil {
		t.shelf.Put(resultPrefix+name, slices.Concat(r.Digest[:], data))
	}
}
