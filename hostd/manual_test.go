//go:build wide

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/scripts"
)

// The manual's fences say what to do with a block:
//
//	sh test          run it, after the page's earlier blocks and in the same shell
//	sh test fleet    the same, with SOJOURN_DIR at the hq of the demo's fleet
//	text output      each line must be in the output of the block before
//	lua file=NAME    write it to that file
var fencedBlock = regexp.MustCompile("(?ms)^```([^\n]*)\n(.*?)^```$")

func TestManual(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	check(t, err)
	top, err := filepath.Glob("../*.md")
	check(t, err)
	for _, page := range append(pages, top...) {
		text, err := os.ReadFile(page)
		check(t, err)
		if strings.Contains(string(text), "```sh test") {
			t.Run(filepath.Base(page), func(t *testing.T) { runPage(t, string(text)) })
		}
	}
}

func runPage(t *testing.T, page string) {
	t.Parallel()
	work, outputs := t.TempDir(), t.TempDir()
	check(t, os.CopyFS(filepath.Join(work, "scripts"), scripts.Files))
	environment := append(os.Environ(), hostdOnPath(t), "HOME="+work, "XDG_DATA_HOME=", "SOJOURN_DIR=")
	if strings.Contains(page, "```sh test fleet") {
		environment = append(environment, "SOJOURN_DIR="+startShops(t).hq.Dir)
	}

	script := "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n"
	expected := map[string]string{}
	var outputFile string
	for i, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
		fence, body := block[1], block[2]
		if _, name, isFile := strings.Cut(fence, " file="); isFile {
			script += "cat >" + name + " <<'END_OF_BLOCK'\n" + body + "END_OF_BLOCK\n"
		} else if strings.HasPrefix(fence, "sh test") {
			outputFile = filepath.Join(outputs, strconv.Itoa(i))
			script += "{\n" + body + "} >'" + outputFile + "'\n"
		} else if fence == "text output" {
			expected[outputFile] += body
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, need(t, "bash"), "-e", "-x", "-o", "pipefail", "-c", script)
	shell.Dir, shell.Env, shell.SysProcAttr = work, environment, &syscall.SysProcAttr{Setpgid: true}
	shell.Cancel = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }
	output(t, shell)

	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for file, want := range expected {
		got, err := os.ReadFile(file)
		check(t, err)
		for line := range strings.Lines(want) {
			if !strings.Contains(squeeze(string(got)), squeeze(line)) {
				t.Errorf("the page shows %q, which is missing from\n%s", line, got)
			}
		}
	}
}
