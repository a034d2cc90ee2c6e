package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
)

const (
	// meterDelay keeps quick commands from flickering.
	meterDelay = 300 * time.Millisecond
	// unattendedInterval is how often progress is written as a line, when no terminal can redraw it.
	unattendedInterval = 5 * time.Second
	barWidth           = 20
)

// A meter shows progress on one line of standard error, and gets out of the way of other output.
type meter struct {
	to       *os.File
	terminal bool

	mu       sync.Mutex
	started  time.Time
	logged   time.Time
	last     control.Progress
	drawn    bool
	openLine bool // other output has left the cursor in mid-line
}

func newMeter(to *os.File) *meter {
	return &meter{to: to, terminal: isTerminal(to) && os.Getenv("TERM") != "dumb"}
}

func (m *meter) restart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.started = time.Now()
	m.logged, m.last = m.started, control.Progress{}
}

func (m *meter) show(p control.Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !m.terminal:
		if p != m.last && time.Since(m.logged) >= unattendedInterval {
			m.logged, m.last = time.Now(), p
			_, _ = fmt.Fprintln(m.to, describeProgress(p))
		}
	case time.Since(m.started) >= meterDelay && !m.openLine:
		line := describeProgress(p)
		if width, _, err := term.GetSize(int(m.to.Fd())); err == nil && width > 0 {
			line = runewidth.Truncate(line, width-1, "…")
		}
		_, _ = fmt.Fprintf(m.to, "\r%s\x1b[K", line)
		m.drawn = true
	}
}

func describeProgress(p control.Progress) string {
	amount, unit := humanize.Comma, " "+p.Unit
	if p.Unit == "bytes" {
		amount, unit = func(n int64) string { return humanize.IBytes(uint64(n)) }, ""
	}
	line := strings.Join(strings.Fields(table.Printable(p.Label)), " ")
	switch {
	case p.Total > 0:
		filled := int(min(max(p.Done, 0), p.Total) * barWidth / p.Total)
		return fmt.Sprintf("%s [%-*s] %s of %s%s", line, barWidth, strings.Repeat("#", filled), amount(p.Done), amount(p.Total), unit)
	case p.Unit != "":
		return fmt.Sprintf("%s: %s%s", line, amount(p.Done), unit)
	default:
		return line
	}
}

func (m *meter) erase() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.eraseLocked()
}

func (m *meter) eraseLocked() {
	if m.drawn {
		_, _ = io.WriteString(m.to, "\r\x1b[K")
		m.drawn = false
	}
}

// around returns a writer to w that first takes the meter off the screen.
func (m *meter) around(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.eraseLocked()
		if len(p) > 0 {
			m.openLine = p[len(p)-1] != '\n'
		}
		return w.Write(p)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
