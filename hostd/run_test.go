package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

func TestRunLocal(t *testing.T) {
	t.Parallel()
	h := hostdtest.New(t).Blank("nobody")
	wantText(t, h.Run("run", "--local", "-e", "-- a comment\nprint('hi', ...) return 2^53, {a = {1, 2}}, nil", "x", "-5"),
		"hi\tx\t-5\n9007199254740992\n{\"a\":[1,2]}\nnull\n")

	wantText(t, h.Run("run", "--local", "-e", `return {1, 0/0, -1/0}, {blob = "\255", [true] = 1/0}`),
		"[1,null,-9e999]\n"+`{"blob":{"base64":"/w=="},"true":9e999}`+"\n")

	script := tempFile(t, "main.lua", `return require("greeting").to(...)`)
	check(t, os.WriteFile(filepath.Join(filepath.Dir(script), "greeting.lua"), []byte(`return {to = function(n) return "hello " .. n end}`), 0o600))
	wantText(t, h.Run("run", script, "you", "--local"), "\"hello you\"\n")
	wantFailure(t, h.Pipe("\nlocal x = = 1", "run", "--local", "-"), 1, "stdin:2")

	scratch := t.TempDir()
	cut := h.Command("run", "--local", "-e", `while true do print("more") agent.sleep(0.01) end`)
	cut.Env = append(cut.Env, "TMPDIR="+scratch)
	lines, err := cut.StdoutPipe()
	check(t, errors.Join(err, cut.Start()))
	check(t, lines.Close())
	_ = cut.Wait() // it fails, having nowhere to write
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("with its pipe closed, --local left %v behind (%v)", left, err)
	}
	if _, err := os.Stat(h.Dir); err == nil {
		t.Error("--local made the host's directory")
	}
}

func TestRunAcrossHosts(t *testing.T) {
	t.Parallel()
	f := hostdtest.New(t)
	hq, shop := f.Add("hq"), f.Add("shop")

	t.Run("an error names its place", func(t *testing.T) {
		script := tempFile(t, "bad.lua", "print('before')\nagent.go('shop')\nlocal function fail() error('boom') end\nfail()")
		got := hq.Try("run", script)
		wantFailure(t, got, 1, "at shop", "bad.lua:3: boom", "traceback", "bad.lua:4")
		wantText(t, got.Stdout, "before\n")
	})

	t.Run("events as JSON", func(t *testing.T) {
		var got string
		for line := range strings.Lines(hq.Run("run", "--format", "json", "-e", `agent.go("shop") print("a") return 1, "b"`)) {
			var e struct {
				Event, Host, Text string
				Values            json.RawMessage
			}
			check(t, json.Unmarshal([]byte(line), &e))
			got += fmt.Sprintf("%s %s %s%s\n", e.Event, e.Host, e.Text, e.Values)
		}
		wantText(t, got, "print shop a\nreturn shop [1,\"b\"]\n")
	})

	t.Run("orders reach a busy agent", func(t *testing.T) {
		id := detach(hq, `local answer = 42; print("spinning"); agent.checkpoint(); while true do end`)
		hostdtest.Eventually(t, "it prints", func() bool { return hq.Run("logs", id) == "spinning\n" })
		hq.Run("suspend", id)
		awaitAgent(t, hq, id, "hq", "suspended")
		wantParts(t, hq.Run("inspect", id), "suspended", "answer = 42")
		wantParts(t, hq.Run("inspect", id, "--format", "csv"), ",answer,42\n")
		hq.Run("resume", id, "--at", "shop")
		wantParts(t, hq.Run("ps", "--format", "csv"), id+",'-e,shop,")
		wantParts(t, hq.Run("ps", "--all"), id)
		wantFailure(t, shop.Try("kill", id), 1, "admin")
		wantFailure(t, hq.Try("kill", id[:4]), 1, "did you mean "+id)
		hq.Run("move", id, "hq")
		awaitAgent(t, hq, id, "hq", "")
		hq.Run("kill", strings.TrimSuffix(id, "@hq"))
		wantFailure(t, hq.Try("wait", id), 1, "killed")
	})

	t.Run("mail and help", func(t *testing.T) {
		id := detach(hq, `agent.go("shop") local mail, from = agent.receive() return mail.n + agent.help("stuck"), from`)
		waiting := startJob(t, hq.Command("wait", id))
		hq.Run("send", id, `{"n": 5}`)
		waiting.await("needs help at shop: stuck")
		hq.Run("resume", id, "--value", "-2")
		wantText(t, waiting.wait().Stdout, "3\n\"hq\"\n")
		wantText(t, hq.Run("wait", id), "3\n\"hq\"\n")
		wantFailure(t, hq.Try("wait", "zzzzzzzz"), 1, "zzzzzzzz")
	})

	t.Run("Ctrl-C kills what run launched, and not what wait watches", func(t *testing.T) {
		running := startJob(t, hq.Command("run", "-e", `print(agent.id()) agent.receive()`))
		running.await("@hq\n")
		id := strings.TrimSpace(running.stdout.String())
		waiting := startJob(t, hq.Command("wait", id))
		waiting.await(id)
		wantFailure(t, waiting.interrupt(), 130, "goes on")
		awaitAgent(t, hq, id, "hq", "")
		wantFailure(t, running.interrupt(), 130, "was killed")
		wantFailure(t, hq.Try("wait", id), 1, "killed")
	})

	t.Run("run outlives its daemon", func(t *testing.T) {
		running := startJob(t, hq.Command("run", "-e", `print("a") print("b") print(agent.id()) return (agent.receive())`))
		running.await("@hq\n")
		id := lastLine(running.stdout.String())
		hq.Kill()
		hq.Start()
		hq.Run("send", id, "7")
		wantText(t, running.wait().Stdout, "a\nb\n"+id+"\n7\n")
	})

	t.Run("an order waits for an offline host", func(t *testing.T) {
		id := detach(hq, `agent.go("shop") agent.receive()`)
		awaitAgent(t, shop, id, "shop", "")
		shop.Stop()
		wantFailure(t, hq.Try("kill", id, "--timeout", "200ms"), 1, "it stands")
		shop.Start()
		wantFailure(t, hq.Try("wait", id), 1, "killed")
	})

	t.Run("drain", func(t *testing.T) {
		shop.Run("drain")
		wantParts(t, shop.Run("status"), "draining")
		wantFailure(t, hq.Try("run", "-e", `agent.go("shop")`), 1, "draining")
		shop.Run("drain", "--cancel")
		hq.Run("run", "-e", `agent.go("shop")`)
	})
}
