// Package control is how commands reach the daemon of a directory: one call to a connection, on a
// Unix socket that only the directory's owner can open.
//
// Both sides send frames whose first byte is their kind. The client sends a header and its request,
// then any input. The daemon sends output, notes and progress, and last of all the outcome. Rows
// are formatted in the daemon, so they are encoded once.
package control

import (
	"bufio"
	"errors"
	"io"
	"sync"

	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	protocolVersion = 1
	maxFrame        = 128 << 20
	chunkSize       = 64 << 10
)

type frameKind byte

const (
	// From the client.
	headerFrame frameKind = iota + 1 // the protocol's version in one byte, then a header
	inputFrame
	inputEndFrame
	interruptFrame
	// From the daemon.
	outputFrame
	noteFrame
	progressFrame
	outcomeFrame
)

type header struct {
	Command string
	Style   table.Style
	Request []byte
}

// Progress is how far a long command has got.
type Progress struct {
	Label       string
	Done, Total int64 // a Total of 0 is unknown
	Unit        string
}

// A link is one end of a connection. Any goroutine may send.
type link struct {
	in      *bufio.Reader
	sending sync.Mutex
	out     *bufio.Writer
	scratch []byte
}

func newLink(conn io.ReadWriter) *link {
	return &link{in: bufio.NewReader(conn), out: bufio.NewWriter(conn)}
}

func (l *link) send(kind frameKind, payload []byte) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.scratch = append(append(l.scratch[:0], byte(kind)), payload...)
	if err := wire.WriteFrame(l.out, l.scratch); err != nil {
		return err
	}
	return l.out.Flush()
}

func (l *link) receive() (frameKind, []byte, error) {
	frame, err := wire.ReadFrame(l.in, maxFrame)
	if err != nil {
		return 0, nil, err
	}
	if len(frame) == 0 {
		return 0, nil, errors.New("empty frame")
	}
	return frameKind(frame[0]), frame[1:], nil
}
