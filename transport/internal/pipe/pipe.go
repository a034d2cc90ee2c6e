// Package pipe is a byte stream in memory. Unlike io.Pipe it has a buffer, as a
// network does, so both ends may write before they read.
package pipe

import (
	"bytes"
	"io"
	"sync"
)

// A Pipe carries bytes one way.
type Pipe struct {
	mu       sync.Mutex
	changed  sync.Cond
	buffer   bytes.Buffer
	capacity int
	writers  int   // in Write now
	readErr  error // once the buffer is empty
	writeErr error
}

// New returns a pipe whose writer waits when capacity bytes are unread.
func New(capacity int) *Pipe {
	p := &Pipe{capacity: capacity}
	p.changed.L = &p.mu
	return p
}

func (p *Pipe) Read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.buffer.Len() == 0 {
		if p.readErr != nil {
			return 0, p.readErr
		}
		p.changed.Wait()
	}
	p.changed.Broadcast()
	return p.buffer.Read(b)
}

func (p *Pipe) Write(b []byte) (written int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writers++
	defer func() { p.writers-- }()
	for p.writeErr == nil {
		n := min(len(b)-written, p.capacity-p.buffer.Len())
		if n > 0 {
			p.buffer.Write(b[written : written+n])
			p.changed.Broadcast()
		}
		if written += n; written == len(b) {
			return written, nil
		}
		p.changed.Wait()
	}
	return written, p.writeErr
}

// WriteWhole waits until all of b fits, so that concurrent writes do not mix.
func (p *Pipe) WriteWhole(b []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.writeErr == nil && p.buffer.Len()+len(b) > p.capacity {
		p.changed.Wait()
	}
	if p.writeErr == nil {
		p.buffer.Write(b)
		p.changed.Broadcast()
	}
	return p.writeErr
}

// CloseWrite lets the reader have what was written, and then io.EOF, or
// io.ErrUnexpectedEOF if a write was cut short.
func (p *Pipe) CloseWrite() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.writeErr != nil {
		return
	}
	p.readErr, p.writeErr = io.EOF, io.ErrClosedPipe
	if p.writers > 0 {
		p.readErr = io.ErrUnexpectedEOF
	}
	p.changed.Broadcast()
}

// Break discards what is unread and fails both ends with err.
func (p *Pipe) Break(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.buffer = bytes.Buffer{}
	p.readErr, p.writeErr = err, err
	p.changed.Broadcast()
}
