package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/transport"
)

var (
	background = context.Background()
	listening  = transport.Config{Listen: "127.0.0.1:0"}
)

// A fleet is hosts under one directory, in this process or in children.
type fleet struct {
	root    string
	cleanUp []func()
}

func newFleet() *fleet { return &fleet{root: must(os.MkdirTemp("", "sojourn-network"))} }

func (f *fleet) close() {
	for _, fn := range slices.Backward(f.cleanUp) {
		fn()
	}
	check(os.RemoveAll(f.root))
}

// A fleet is also the hostdtest.TB of any real daemons.

func (f *fleet) Cleanup(fn func())               { f.cleanUp = append(f.cleanUp, fn) }
func (*fleet) Helper()                           {}
func (*fleet) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (*fleet) Fatalf(format string, args ...any) { log.Panicf(format, args...) }

func saveConfig(dir string, c transport.Config) string {
	check(os.WriteFile(filepath.Join(dir, "config.json"), must(json.Marshal(c)), 0o600))
	return dir
}

func (f *fleet) found(name string, c transport.Config) (dir string) {
	dir = filepath.Join(f.root, name)
	return saveConfig(dir, must(transport.Init(dir, name, c)))
}

func (f *fleet) join(token, name string, c transport.Config) (dir string) {
	dir = filepath.Join(f.root, name)
	return saveConfig(dir, must(transport.Join(background, dir, name, token, c, 0)))
}

func open(dir string) *transport.Node {
	var c transport.Config
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "config.json"))), &c))
	n := must(transport.Open(dir, c, nil))
	n.Handle("echo", func(_ context.Context, s transport.Stream) { _, _ = io.Copy(s, s) })
	n.Handle("sink", func(_ context.Context, s transport.Stream) { _, _ = io.Copy(io.Discard, s) })
	n.Start()
	return n
}

func (f *fleet) open(dir string) *transport.Node {
	n := open(dir)
	f.Cleanup(func() { check(n.Close()) })
	return n
}

// ping waits for a host and exchanges a byte with it, as an agent's hop would.
func ping(n *transport.Node, host string) {
	ctx, cancel := context.WithTimeout(background, time.Minute)
	defer cancel()
	for {
		check(n.Await(ctx, host))
		if s, err := n.Dial(ctx, host, "echo"); err == nil {
			err = exchange(s)
			if check(s.Close()); err == nil {
				return
			}
		}
	}
}

func exchange(s io.ReadWriter) error {
	b := []byte{1}
	if _, err := s.Write(b); err != nil {
		return err
	}
	_, err := io.ReadFull(s, b)
	return err
}

// serve is a child process. It obeys lines of input until there are no more.
func serve(dir string) {
	n := open(dir)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if host, ok := strings.CutPrefix(input.Text(), "ping "); ok {
			ping(n, host)
			fmt.Println("done")
		} else {
			fmt.Println(must(n.Invite(transport.Invitation{Uses: 1 << 20})))
		}
	}
}

type child struct {
	cmd *exec.Cmd
	in  io.Writer
	out *bufio.Reader
}

func (f *fleet) spawn(dir string) *child {
	cmd := exec.Command(must(os.Executable()), "-serve", dir)
	cmd.Stderr = os.Stderr
	c := &child{cmd, must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))}
	check(cmd.Start())
	f.Cleanup(c.kill)
	return c
}

func (c *child) ask(command string) string {
	must(fmt.Fprintln(c.in, command))
	return strings.TrimSpace(must(c.out.ReadString('\n')))
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

func until(holds func() bool) {
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			panic("the fleet did not settle")
		}
	}
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
