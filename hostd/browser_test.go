//go:build wide && unix

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

// A browser is one tab of a headless Chromium, driven over its DevTools pipe.
// An exception or a refused resource in the page fails the test.
type browser struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	session  string
	calls    int
}

func newBrowser(t *testing.T) *browser {
	flags := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + t.TempDir(), "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	theirCommands, commands, err := os.Pipe()
	check(t, err)
	replies, theirReplies, err := os.Pipe()
	check(t, err)
	chromium := exec.Command(need(t, "chromium"), flags...)
	chromium.ExtraFiles, chromium.SysProcAttr = []*os.File{theirCommands, theirReplies}, &syscall.SysProcAttr{Setpgid: true}
	check(t, chromium.Start())
	check(t, theirCommands.Close())
	check(t, theirReplies.Close())
	t.Cleanup(func() {
		_ = syscall.Kill(-chromium.Process.Pid, syscall.SIGKILL)
		_, _, _ = chromium.Wait(), commands.Close(), replies.Close()
	})

	b := &browser{t: t, commands: commands, pipe: replies, replies: bufio.NewReader(replies)}
	tab := b.call("Target.createTarget", `{"url": "about:blank"}`).TargetID
	b.session = b.call("Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, tab)).SessionID
	b.call("Runtime.enable", "{}")
	b.call("Log.enable", "{}")
	return b
}

// browserReply has the fields of every reply that is used.
type browserReply struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
	ExceptionDetails    json.RawMessage
}

func (b *browser) call(method, params string) browserReply {
	b.t.Helper()
	b.calls++
	command, err := json.Marshal(struct {
		ID      int             `json:"id"`
		Session string          `json:"sessionId,omitempty"`
		Method  string          `json:"method"`
		Params  json.RawMessage `json:"params"`
	}{b.calls, b.session, method, json.RawMessage(params)})
	check(b.t, err)
	_, err = b.commands.Write(append(command, 0))
	check(b.t, err)
	check(b.t, b.pipe.SetReadDeadline(time.Now().Add(time.Minute)))
	for {
		text, err := b.replies.ReadString(0)
		check(b.t, err)
		var message struct {
			ID     int
			Method string
			Result browserReply
			Error  json.RawMessage
		}
		check(b.t, json.Unmarshal([]byte(text[:len(text)-1]), &message))
		refused := message.Method == "Log.entryAdded" && !strings.Contains(text, "net::ERR_")
		if refused || message.Method == "Runtime.exceptionThrown" || message.Error != nil || message.Result.ExceptionDetails != nil {
			b.t.Fatalf("%s %s: %s", method, params, text)
		}
		if message.ID == b.calls {
			return message.Result
		}
	}
}

func (b *browser) open(url string) { b.call("Page.navigate", fmt.Sprintf(`{"url": %q}`, url)) }

// eval gives a JavaScript expression as text. In it, all(selector) is an array of elements.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	script := "((all) => String(" + expression + "))((selector) => [...document.querySelectorAll(selector)])"
	return b.call("Runtime.evaluate", fmt.Sprintf(`{"expression": %q}`, script)).Result.Value
}

func (b *browser) count(selector string) string {
	b.t.Helper()
	return b.eval(fmt.Sprintf("all(%q).length", selector))
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return b.eval(fmt.Sprintf("all(%q).map((e) => e.textContent).join('|')", selector))
}

func (b *browser) await(selector, text string) {
	b.t.Helper()
	hostdtest.Eventually(b.t, selector+" shows "+text, func() bool { return strings.Contains(b.text(selector), text) })
}

func (b *browser) resize(width int) {
	b.call("Emulation.setDeviceMetricsOverride", fmt.Sprintf(`{"width": %d, "height": 900, "deviceScaleFactor": 1, "mobile": false}`, width))
}

// screenshot saves the whole page in $SOJOURN_SCREENSHOTS, if that is set.
func (b *browser) screenshot(name string) {
	if dir := os.Getenv("SOJOURN_SCREENSHOTS"); dir != "" {
		clip := b.eval("JSON.stringify({x: 0, y: 0, width: innerWidth, height: document.documentElement.scrollHeight, scale: 1})")
		image := b.call("Page.captureScreenshot", `{"captureBeyondViewport": true, "clip": `+clip+`}`).Data
		check(b.t, os.WriteFile(filepath.Join(dir, name+".png"), image, 0o600))
	}
}
