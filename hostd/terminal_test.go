//go:build wide

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// A pane is a terminal in a tmux server of the test's own.
type pane struct {
	t      *testing.T
	socket string
}

func openPane(t *testing.T, command string) pane {
	dir, err := os.MkdirTemp("", "tmux") // short enough for a socket
	check(t, err)
	p := pane{t, filepath.Join(dir, "socket")}
	p.tmux("-u", "new-session", "-d", "-x", "160", "-y", "200", "sh", "-c", "trap : INT; "+command+"; echo ended with $?; read line")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(p.screen())
		}
		p.tmux("kill-server")
		check(t, os.RemoveAll(dir))
	})
	return p
}

func (p pane) tmux(args ...string) string {
	return output(p.t, exec.Command(need(p.t, "tmux"), append([]string{"-f", os.DevNull, "-S", p.socket}, args...)...))
}

func (p pane) screen() string { return strings.TrimSpace(p.tmux("capture-pane", "-p")) }

// press sends keys, and waits until the screen ends with the given text.
func (p pane) press(ending string, keys ...string) {
	p.t.Helper()
	if len(keys) > 0 {
		p.tmux(append([]string{"send-keys"}, keys...)...)
	}
	hostdtest.Eventually(p.t, "the screen ends with "+ending, func() bool { return strings.HasSuffix(p.screen(), ending) })
}

func TestConsoleInATerminal(t *testing.T) {
	p := openPane(t, "TMPDIR="+t.TempDir()+" "+hostdtest.Binary(t)+" demo")
	p.press("\nhq>")
	p.press("41\nhq>", "local answer = 41", "Enter", "answer", "Enter")
	p.press("hq> agent.go", "agent.g", "Tab")
	p.press(`agent.go("shop-2"`, `("shop-2`, "Tab")
	p.press("true\nshop-2>", ")", "Enter")
	p.press("shop-2> answer", "answ", "Tab")
	p.press("42\nshop-2>", " + 1", "Enter")
	p.press("shop-2> answer + 1", "Up")
	p.press("\nshop-2>", "C-c")
	p.press("\nshop-2>", "function twice(n)", "Enter", "return 2 * n", "Enter", "end ", "Enter")
	p.press("spinning", "print('spinning') agent.checkpoint() while true do end", "Enter")
	p.press("interrupted\nshop-2>", "C-c")
	p.press("82\nshop-2>", "twice(answer)", "Enter")
	p.press("count(quantity", "SELECT count(quan", "Tab")
	p.press("FROM orders", ") AS n FROM ord", "Tab")
	p.press("15001\nshop-2>", "Enter")
	p.press("é日本ü\nshop-2>", `"éü"`, "Left", "Left", "日本", "Enter")
	p.tmux("set-buffer", "a = 5\nSELECT 1 AS one;\na + 1")
	p.tmux("paste-buffer", "-p")
	p.press("  1\n6\nshop-2>", "Enter")
	p.press("shop-2> .home", ".hom", "Tab")
	p.press("\nhq>", "Enter")
	p.press(`\x1b[2J`+"\nhq>", `print("\27[2J")`, "Enter")
	p.press("ended with 0", "C-d")
}
