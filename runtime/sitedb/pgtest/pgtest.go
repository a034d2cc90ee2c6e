// Package pgtest starts a throwaway PostgreSQL server on loopback, for tests and
// benchmarks. Run as root, it starts the server as the user nobody.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// Password is the password of every role.
const Password = "throwaway-secret"

var errMissing = errors.New("PostgreSQL is not installed")

// Server is a running PostgreSQL with a data directory of its own.
type Server struct {
	bin, dir string
	port     int
	settings []string
	process  *exec.Cmd
	exited   chan struct{}
}

// New starts an unsynced server for a test. Without PostgreSQL it skips the test,
// or fails it if CI is set.
func New(t testing.TB) *Server {
	t.Helper()
	s, err := Start("fsync=off")
	if errors.Is(err, errMissing) && os.Getenv("CI") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Start starts a server with settings such as "shared_buffers=256MB".
func Start(settings ...string) (_ *Server, err error) {
	s := &Server{settings: settings}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		s.bin = filepath.Dir(found[len(found)-1])
	} else if path, err := exec.LookPath("initdb"); err == nil {
		s.bin = filepath.Dir(path)
	} else {
		return nil, errMissing
	}
	if s.dir, err = os.MkdirTemp("", "pgtest-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	if err := errors.Join(os.WriteFile(filepath.Join(s.dir, "password"), []byte(Password), 0o644), handOver(s.dir)); err != nil {
		return nil, err
	}
	initdb := s.command("initdb", "-D", "data", "-U", "postgres", "--pwfile", "password", "-A", "md5", "-E", "UTF8", "--locale", "C", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w: %s", err, out)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s.port = listener.Addr().(*net.TCPAddr).Port
	if err := errors.Join(listener.Close(), s.Restart()); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(s.Program(program), args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, unprivileged()
	return cmd
}

// Program returns the path of one of PostgreSQL's programs, such as psql.
func (s *Server) Program(name string) string { return filepath.Join(s.bin, name) }

// Port returns the port on 127.0.0.1 where the server listens.
func (s *Server) Port() int { return s.port }

// URL connects to a database as the superuser.
func (s *Server) URL(database string) string { return s.RoleURL("postgres", database) }

// RoleURL connects to a database as a role whose password is Password.
func (s *Server) RoleURL(role, database string) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable", role, Password, s.port, database)
}

// NewDatabase makes a plain role and a database that it owns, both of that name.
func (s *Server) NewDatabase(name string) (url string, err error) {
	quoted := pgx.Identifier{name}.Sanitize()
	if err := s.Exec(s.URL("postgres"), "CREATE ROLE "+quoted+" LOGIN PASSWORD '"+Password+"'"); err != nil {
		return "", err
	}
	return s.RoleURL(name, name), s.Exec(s.URL("postgres"), "CREATE DATABASE "+quoted+" OWNER "+quoted)
}

// Exec runs statements on a connection of their own.
func (s *Server) Exec(url, sql string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

// Stop shuts the server down, ending its sessions.
func (s *Server) Stop() error {
	if s.process == nil {
		return nil
	}
	if err := s.process.Process.Signal(os.Interrupt); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-s.exited
	s.process = nil
	return nil
}

// Restart starts the server, after stopping it if it runs, and waits until it answers.
func (s *Server) Restart() error {
	if err := s.Stop(); err != nil {
		return err
	}
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", fmt.Sprint(s.port), "-k", ""}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	cmd, exited := s.command("postgres", args...), make(chan struct{})
	cmd.Stderr = log
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return err
	}
	s.process, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for deadline := time.After(time.Minute); ; {
		err := s.Exec(s.URL("postgres"), "SELECT 1")
		if err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("PostgreSQL did not start: %w\n%s", err, strings.TrimSpace(string(text)))
	}
}

// Close stops the server and removes its data.
func (s *Server) Close() error { return errors.Join(s.Stop(), os.RemoveAll(s.dir)) }
