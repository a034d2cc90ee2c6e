package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/transport"
)

// A session is what a command runs in: a host's directory and the user's three streams.
type session struct {
	ctx            context.Context // ends on Ctrl-C
	dir            string
	dirFlag        string   // as it was typed, if it was
	stdin          *os.File // nil while the console has it
	stdout, stderr io.Writer
	screen         bool // stdout is a terminal
	meter          *meter
}

func newSession(ctx context.Context) *session {
	s := &session{ctx: ctx, stdin: os.Stdin, stdout: os.Stdout, screen: isTerminal(os.Stdout), meter: newMeter(os.Stderr)}
	s.stderr = s.meter.around(os.Stderr)
	if s.screen {
		s.stdout = s.meter.around(os.Stdout)
	}
	return s
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func (s *session) chooseDir(flag string) (err error) {
	s.dirFlag = cmp.Or(flag, s.dirFlag)
	dir := cmp.Or(flag, s.dir, os.Getenv("SOJOURN_DIR"))
	if dir == "" {
		if dir, err = dataDir(); err != nil {
			return fmt.Errorf("%w; give --dir", err)
		}
		dir = filepath.Join(dir, "sojourn")
	}
	s.dir, err = filepath.Abs(dir)
	return err
}

func dataDir() (string, error) {
	switch runtime.GOOS {
	case "windows":
		return os.UserCacheDir() // %LocalAppData%: a roaming profile would clone the host
	case "darwin":
		return os.UserConfigDir()
	}
	if dir := os.Getenv("XDG_DATA_HOME"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share"), err
}

// noHost explains a directory that has no hostd.toml.
func noHost(dir string) error {
	if self, err := transport.Identify(dir); err == nil {
		return fmt.Errorf("%s is missing. Write it again (see docs/configuration.md); the fleet knows %s as listening at %s",
			configPath(dir), self.Name, cmp.Or(self.Address, "no address"))
	}
	return fmt.Errorf("there is no host in %s. Found a fleet with hostd init NAME, join one with hostd join NAME TOKEN, or give --dir", dir)
}

// explainAbsence says what to do about a daemon that is not serving.
func (s *session) explainAbsence(absence error) error {
	if _, err := os.Stat(configPath(s.dir)); errors.Is(err, fs.ErrNotExist) {
		return noHost(s.dir)
	}
	return fmt.Errorf("%w. Start it with: %s", absence, s.commandLine("serve"))
}

// commandLine is what the user would type to give this host another command.
func (s *session) commandLine(command string) string {
	if s.dirFlag == "" {
		return "hostd " + command
	}
	return fmt.Sprintf("hostd %s --dir %s", command, shellWord(s.dirFlag))
}

var plainWord = regexp.MustCompile(`^[\w@+=:,./-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// catchHangUps lets a command that has files to remove outlive a lost terminal or a closed pipe.
func (s *session) catchHangUps() (release func()) {
	signal.Ignore(syscall.SIGPIPE)      // the write fails instead; any closed socket raises this too
	if signal.Ignored(syscall.SIGHUP) { // under nohup
		return func() {}
	}
	s.ctx, release = signal.NotifyContext(s.ctx, syscall.SIGHUP)
	return release
}

// notef writes a line to standard error.
func (s *session) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(s.stderr, table.Printable(fmt.Sprintf(format, args...)))
}

// printf writes a line to standard output.
func (s *session) printf(format string, args ...any) error {
	_, err := fmt.Fprintln(s.stdout, table.Printable(fmt.Sprintf(format, args...)))
	return err
}

func (s *session) report(err error) {
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		s.notef("hostd: %v", err)
	}
}

// readInput reads all of standard input, unless Ctrl-C comes first.
func (s *session) readInput() ([]byte, error) {
	if s.stdin == nil {
		return nil, errors.New("standard input is the console's; give the text as an argument")
	}
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, s.stdin)
		w.CloseWithError(err)
	}()
	defer context.AfterFunc(s.ctx, func() { w.CloseWithError(control.ErrInterrupted) })()
	return io.ReadAll(r)
}

// formatFlags belong to every command that prints a table.
type formatFlags struct {
	Format   table.Format `help:"table, csv or json." enum:"table,csv,json" default:"table" placeholder:"FORMAT"`
	Verbatim bool         `help:"In CSV, do not put ' before text that a spreadsheet would run as a formula."`
}

func (s *session) style(f formatFlags) table.Style {
	return table.Style{Format: f.Format, Verbatim: f.Verbatim, Screen: s.screen}
}

func (s *session) terminal(f formatFlags) control.Terminal {
	s.meter.restart()
	return control.Terminal{
		Output:   s.stdout,
		Style:    s.style(f),
		Note:     func(note string) { s.notef("%s", note) },
		Progress: s.meter.show,
	}
}

// ask has the daemon run a command, and shows its answer.
func ask[Request any](s *session, command control.Command[Request], request Request, f formatFlags) error {
	defer s.meter.erase()
	return command.Call(s.ctx, s.dir, request, s.terminal(f))
}
