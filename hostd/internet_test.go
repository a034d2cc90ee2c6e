//go:build wide && linux

package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// An internet is a bridge with machines on it, each in a network namespace of
// its own. Nothing in it has a route out.
type internet struct {
	*testing.T
	*hostdtest.Fleet
	prefix   string
	machines int

	// What each packet meets between the bridge and a machine that is added from now on.
	delay time.Duration
	loss  float64
}

var internets, taps atomic.Int32

func newInternet(t *testing.T) *internet {
	t.Parallel()
	if output, err := exec.Command("unshare", "--net", "sh", "-c", "nft list ruleset && tc qdisc").CombinedOutput(); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("no network namespaces: %v: %s", err, output)
		}
		t.Skip("needs root, ip, tc and nft")
	}
	w := &internet{T: t, Fleet: hostdtest.New(t), prefix: fmt.Sprintf("sojourn-%d-%d-", os.Getpid(), internets.Add(1))}
	w.namespace("core")
	w.sh("core", "ip link add name core type bridge; ip link set core up")
	return w
}

func (w *internet) must(argv ...string) string {
	w.Helper()
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		w.Fatalf("%q: %v: %s", argv, err, output)
	}
	return string(output)
}

func (w *internet) sh(machine, script string, args ...any) string {
	w.Helper()
	return w.must("ip", "netns", "exec", w.prefix+machine, "sh", "-ec", fmt.Sprintf(script, args...))
}

func (w *internet) namespace(name string) {
	w.must("ip", "netns", "add", w.prefix+name)
	w.Cleanup(func() { w.must("ip", "netns", "delete", w.prefix+name) })
	w.sh(name, "ip link set lo up")
}

// wire gives a new machine an interface "wan", whose other end is "to-NAME" at upstream.
func (w *internet) wire(name, upstream, address string) {
	w.namespace(name)
	if upstream == "core" && w.delay > 0 {
		near, far := w.tap(name, "wan"), w.tap(upstream, "to-"+name)
		go carry(near, far, w.delay, w.loss)
		go carry(far, near, w.delay, w.loss)
	} else {
		w.sh(upstream, "ip link add name to-%s type veth peer name wan netns %s", name, w.prefix+name)
	}
	w.sh(upstream, "ip link set to-%s up", name)
	w.sh(name, "ip address add %s/24 dev wan; ip link set wan up", address)
}

// tap gives a machine an interface whose frames the test reads and writes. Not
// every kernel has netem.
func (w *internet) tap(machine, name string) *os.File {
	w.Helper()
	request, err := unix.NewIfreq(fmt.Sprintf("sj%d-%d", os.Getpid(), taps.Add(1)))
	check(w.T, err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	device, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	check(w.T, err)
	check(w.T, unix.IoctlIfreq(device, unix.TUNSETIFF, request))
	tap := os.NewFile(uintptr(device), name)
	w.Cleanup(func() { _ = tap.Close() })
	w.must("ip", "link", "set", request.Name(), "netns", w.prefix+machine, "name", name)
	return tap
}

// carry is one direction of a long, bad cable.
func carry(from, to *os.File, delay time.Duration, loss float64) {
	type frame struct {
		bytes []byte
		due   time.Time
	}
	inFlight := make(chan frame, 4096)
	defer close(inFlight)
	go func() {
		for f := range inFlight {
			time.Sleep(time.Until(f.due))
			_, _ = to.Write(f.bytes) // fails while the interface is down
		}
	}()
	for buffer := make([]byte, 2048); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if rand.Float64() >= loss {
			inFlight <- frame{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}
}

func (w *internet) publicMachine(name string) {
	w.machines++
	w.wire(name, "core", fmt.Sprint("192.0.2.", w.machines))
	w.sh("core", "ip link set to-%s master core", name)
}

func (w *internet) on(machine string) hostdtest.Option {
	return hostdtest.Via("ip", "netns", "exec", w.prefix+machine)
}

func (w *internet) listener(name string, options ...hostdtest.Option) *hostdtest.Host {
	w.publicMachine(name)
	return w.Add(name, append(options, w.on(name), hostdtest.Flags("--listen", ":7400"))...)
}

// behindNAT starts a host behind a router of its own, which picks a new port for
// every flow and lets nothing else in.
func (w *internet) behindNAT(name string, options ...hostdtest.Option) *hostdtest.Host {
	router := name + "-nat"
	w.publicMachine(router)
	w.wire(name, router, "10.0.0.2")
	w.sh(router, `ip address add 10.0.0.1/24 dev to-%s
		echo 1 >/proc/sys/net/ipv4/ip_forward
		nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; add rule ip nat out oifname wan masquerade random'
		nft 'add chain ip nat shut { type filter hook input priority 0; policy drop; }'`, name)
	w.sh(name, "ip route add default via 10.0.0.1")
	return w.Add(name, append(options, w.on(name), hostdtest.DialOut(), hostdtest.Flags("--wait", "1m"))...)
}

// filter applies an nftables rule to what arrives at a machine.
func (w *internet) filter(machine, rule string) (undo func()) {
	w.sh(machine, "nft 'add table ip fault; add chain ip fault in { type filter hook prerouting priority -300; }; add rule ip fault in %s'", rule)
	return func() { w.sh(machine, "nft delete table ip fault") }
}

func (w *internet) eventually(what string, holds func() bool) {
	w.Helper()
	hostdtest.Eventually(w.T, what, holds)
}
