package query

import (
	"bytes"
	"io"
	"time"

	"github.com/sojourn-agents/sojourn/agents/internal/batch"
	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// recorder is a Sink that copies an answer on its way, while there is room.
type recorder struct {
	Sink
	flight  *cache.Flight
	wanted  bool // even if it is long
	size    int
	timer   *time.Timer
	columns []string
	batch   bytes.Buffer
	rows    *batch.Writer // nil once the answer is too long, or if it is teed
	teed    bool
}

func (r *recorder) Columns(names []string) error {
	r.columns, r.rows = names, batch.NewWriter(&r.batch, len(names))
	return r.Sink.Columns(names)
}

func (r *recorder) Row(values []sitedb.Value) error {
	if r.timer == nil && r.flight != nil {
		r.timer = time.AfterFunc(sharingPatience, func() { r.flight.Land(nil) })
	}
	if r.rows != nil {
		for _, value := range values {
			r.size += 8
			if kind := value.Kind(); kind == sitedb.KindText || kind == sitedb.KindBlob {
				r.size += len(value.Text())
			}
		}
		tooLong := r.size > laterRecording || r.size > firstRecording && !r.wanted && !r.flight.Awaited()
		if tooLong || r.rows.Write(values) != nil {
			r.rows, r.batch = nil, bytes.Buffer{}
			r.flight.Land(nil)
		}
	}
	return r.Sink.Row(values)
}

// tee lets a recorder keep a batch that another host has merged, as it is: that costs no encoding.
func tee(source io.Reader, size int64, sink Sink) io.Reader {
	r, recording := sink.(*recorder)
	if !recording || size > laterRecording {
		return source
	}
	r.rows, r.teed = nil, true
	return io.TeeReader(source, &r.batch)
}

// complete ends the copy, and reports whether it has the whole answer.
func (r *recorder) complete() bool { return r.teed || r.rows != nil && r.rows.Close() == nil }

func (r *recorder) stop() {
	if r.timer != nil {
		r.timer.Stop()
	}
}
