package vm_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/vm"
	"github.com/sojourn-agents/sojourn/vm/internal/luagen"
)

var programs = flag.Int("programs", randomPrograms, "how many random programs to compare with each other implementation")

func expected(t *testing.T, path string) string {
	return read(t, strings.TrimSuffix(path, ".lua")+".out")
}

func TestCases(t *testing.T) {
	eachFile(t, "testdata/cases/*.lua", func(t *testing.T, path string) {
		prints(t, read(t, path), expected(t, path))
	})
}

func TestSnapshotAnywhere(t *testing.T) {
	eachFile(t, "testdata/anywhere/*.lua", func(t *testing.T, path string) {
		source := pause + read(t, path)
		a := start(t, source)
		if sameLines(t, "pausing", a.finish(), expected(t, path)); a.moves == 0 {
			t.Error("it never paused")
		}
		prints(t, source, expected(t, path))
	})
}

// Each line of these files is a chunk, which must return or raise what it does in lua5.1.
func TestLibraryIsLikeLua51(t *testing.T) {
	eachFile(t, "testdata/like51/*.txt", func(t *testing.T, path string) {
		var source strings.Builder
		source.WriteString(`local function try(line, chunk)
			local function show(...)
				local parts = {}
				for i = 1, select("#", ...) do
					local v = select(i, ...)
					parts[i] = (type(v) == "table" or type(v) == "function") and type(v) or tostring(v):gsub("[%c\128-\255]", string.byte)
				end
				print(line, table.concat(parts, " | "))
			end
			show(pcall(assert(loadstring(chunk, "=case"))))
		end`)
		for i, chunk := range strings.Split(strings.TrimSpace(read(t, path)), "\n") {
			fmt.Fprintf(&source, "\ntry(%d, [====[%s]====])", i+1, chunk)
		}
		prints(t, source.String(), reference(t, "lua5.1", source.String()))
	})
}

func TestRandomPrograms(t *testing.T) {
	for program, dialect := range map[string]luagen.Dialect{"lua5.1": luagen.Lua51, "luajit": luagen.LuaJIT} {
		for seed := range uint64(*programs) {
			t.Run(fmt.Sprint(program, "/", seed), func(t *testing.T) {
				t.Parallel()
				source := luagen.Program(seed, dialect)
				if prints(t, source, reference(t, program, source)); t.Failed() {
					path := filepath.Join(t.ArtifactDir(), "test.lua")
					must(t, os.WriteFile(path, []byte(source), 0o644))
					t.Log("run with -artifacts to keep the program, in", path)
				}
			})
		}
	}
}

func TestSourceAsEditorsSaveIt(t *testing.T) {
	const source = "-- a comment\nprint(#[[\na\nb]], #'c\\\nd')\nerror('here')\n"
	for name, saved := range map[string]string{
		"Windows":         strings.ReplaceAll(source, "\n", "\r\n"),
		"old Mac":         strings.ReplaceAll(source, "\n", "\r"),
		"byte-order mark": "\ufeff" + source,
		"#! line":         strings.Replace(source, "-- a comment", "#!/usr/bin/env -S hostd run", 1),
		"all of them":     "\ufeff#!hostd " + strings.ReplaceAll(source, "\n", "\r\n"),
		"no last newline": strings.TrimSpace(source),
	} {
		sameLines(t, name, start(t, saved).finish(), "3\t3\nerror: test.lua:6: here\n")
	}
}

func TestSyntaxErrors(t *testing.T) {
	for source, want := range map[string]string{
		"x = = 1":                             "test.lua:1: syntax error near '='",
		"\nif x then\n\nprint(1)":             "test.lua:4: 'end' expected (to close 'if' at line 2) near '<eof>'",
		"x = 'open\ny = 1":                    "test.lua:1: unfinished string near ''open'",
		"\n\nx = 1e":                          "test.lua:3: malformed number near '1e'",
		"x = '\\256'":                         "escape sequence too large",
		"break":                               "no loop to break",
		"goto nowhere":                        "no visible label 'nowhere'",
		"goto late local x ::late:: x = 1":    "jumps into the scope of local 'x'",
		"::twice:: ::twice::":                 "label 'twice' already defined",
		"local function f() return ... end":   "cannot use '...' outside a vararg function",
		"local a" + strings.Repeat(",a", 200): "more than 200 local variables",
		"\xff\xfep\x00r\x00":                  "test.lua:1: this is UTF-16; save it as UTF-8",
	} {
		_, err := vm.Compile("test.lua", source, vm.DefaultLimits())
		contains(t, fmt.Sprint(err), want)
	}
}

func TestIncomplete(t *testing.T) {
	for source, want := range map[string]bool{
		"if x then": true, "f(1,": true, "x = ": true, "x = [[text": true, "--[[ note": true, "t = {": true,
		"": false, "x = 1": false, "x = = ": false, "end": false, "x = 'open\n": false,
	} {
		if got := vm.Incomplete(source); got != want {
			t.Errorf("Incomplete(%q) = %v", source, got)
		}
	}
}
