package core

import (
	"errors"
	"strconv"
	"time"

	"github.com/sojourn-agents/sojourn/vm"
)

const (
	writeRetryDelay = 100 * time.Millisecond
	forgetDelay     = 2 * time.Second
)

// writer names one stay of an agent, so that dropping the database's record
// of an earlier stay can never take a later one's with it.
func (r *record) writer() string { return string(r.ID) + "#" + strconv.FormatUint(r.Hop, 10) }

// startWrite runs the statements that the agent waits on. The intent is
// synced first: were the step to run again, it might ask for something else.
func (h *Host) startWrite(a *agent) {
	a.blocked = true
	writer, step, statements := a.writer(), a.Step, a.Wait.Data
	h.soonDurable(func() {
		h.Machinery.Go(func() {
			changed, err := h.Database.WriteOnce(h.ctx, writer, step, statements)
			h.locked(func() { h.endWrite(a, changed, err) })
		})
	})
}

func (h *Host) endWrite(a *agent, changed int64, err error) {
	switch {
	case errors.Is(err, ErrRetry):
		a.Wait.Text = abridge(err.Error())
		h.noteStatus(a)
		h.after(writeRetryDelay, func() {
			a.blocked = false
			h.advance(a)
		})
	case err != nil:
		a.blocked = false
		h.answer(a, raised(err.Error()))
	default:
		a.blocked = false
		h.answer(a, answered(vm.Number(float64(changed))))
	}
}

// forgetting is the writers whose records are to be dropped from the database.
type forgetting struct {
	writers []string
	busy    bool
}

func (h *Host) loadWriters() error {
	for key := range h.journal.Scan(prefixWriter, "") {
		h.forget.writers = append(h.forget.writers, key[len(prefixWriter):])
	}
	return nil
}

func (h *Host) forgetWriter(writer string) {
	h.put(prefixWriter+writer, nil)
	// Until the agent's leaving is on disk, a crash would bring it back to ask again.
	h.whenDurable(func() {
		h.forget.writers = append(h.forget.writers, writer)
		h.flushWriters()
	})
}

func (h *Host) flushWriters() {
	if h.forget.busy || len(h.forget.writers) == 0 {
		return
	}
	h.forget.busy = true
	h.after(forgetDelay, func() {
		writers := h.forget.writers
		h.forget.writers = nil
		h.Machinery.Go(func() {
			err := h.Database.Forget(h.ctx, writers)
			h.locked(func() { h.forgot(writers, err) })
		})
	})
}

func (h *Host) forgot(writers []string, err error) {
	if errors.Is(err, ErrRetry) {
		h.forget.writers = append(h.forget.writers, writers...)
	} else {
		for _, writer := range writers {
			h.delete(prefixWriter + writer)
		}
	}
	h.forget.busy = false
	h.flushWriters()
}
