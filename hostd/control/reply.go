package control

import (
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// A Reply is the daemon's side of a call. Its methods may be used from any goroutine.
type Reply struct {
	// Input is the client's Terminal.Input. It ends in io.EOF only if all of it came.
	Input io.Reader
	Style table.Style

	link         *link
	lastProgress atomic.Pointer[time.Time]
}

// Write sends bytes to the client's standard output as they are.
func (r *Reply) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, 4*chunkSize) {
		if err := r.link.send(outputFrame, chunk); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// Table starts a table on standard output, in the format that the user asked for.
func (r *Reply) Table(columns ...string) *table.Writer {
	return table.NewWriter(r, r.Style, columns...)
}

// Printf writes a line to standard output, with control characters spelt out. Like Notef and
// Progress it returns no error, because the handler's context ends when the client goes.
func (r *Reply) Printf(format string, args ...any) {
	_, _ = r.Write([]byte(table.Printable(fmt.Sprintf(format, args...)) + "\n"))
}

// Notef writes a line to standard error.
func (r *Reply) Notef(format string, args ...any) {
	_ = r.link.send(noteFrame, fmt.Appendf(nil, format, args...))
}

const progressInterval = 100 * time.Millisecond

// Progress reports how far the command has got. It is cheap enough to call often.
func (r *Reply) Progress(p Progress) {
	if last := r.lastProgress.Load(); last != nil && time.Since(*last) < progressInterval {
		return
	}
	r.lastProgress.Store(new(time.Now()))
	_ = r.link.send(progressFrame, wire.Marshal(p))
}
