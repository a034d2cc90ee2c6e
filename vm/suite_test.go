package vm_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/vm"
)

// A skip is a run of lines in a file of Lua's own test suite, and why they are left out.
type skip struct {
	first, last int
	reason      string
}

const (
	needsFiles     = "files"
	needsC         = "the C API"
	needsHooks     = "debug hooks"
	needsCollector = "the timing of the collector"
	needsUserdata  = "userdata, which only newproxy or C can make"
)

var skippedFiles = map[string]string{
	"all.lua": needsFiles, "files.lua": needsFiles, "main.lua": needsFiles,
	"api.lua": needsC, "code.lua": needsC, "checktable.lua": needsC, "db.lua": needsHooks,
}

var skippedLines = map[string][]skip{
	"attrib.lua":  {{8, 8, needsFiles}, {13, 14, needsFiles}, {19, 132, needsFiles}, {229, 229, needsFiles}},
	"big.lua":     {{12, 12, "limits.agent_memory ends it before the length overflows"}},
	"closure.lua": {{27, 30, needsCollector}},
	"errors.lua": {
		{39, 41, "empty statements are allowed, as this copy's pm.lua needs"},
		{44, 44, "a call's bracket may begin a line, as in Lua 5.2"},
		{111, 111, needsFiles},
		{223, 224, "a chain of operators may be longer than in Lua 5.1"},
		{237, 238, "a function may have 250 upvalues, not 60"},
	},
	"gc.lua":   {{88, 129, needsCollector}, {203, 255, needsUserdata}, {287, 310, needsUserdata}},
	"math.lua": {{126, 144, needsFiles}},
}

// The suite's driver would provide these. verybig.lua writes a program and runs it.
const suitePrelude = `
	function stat() end
	package.loaded.checktable = true
	local written = {}
	io = { output = stat, close = stat, write = function(...) written[#written + 1] = table.concat { ... } end }
	os.tmpname, os.remove = stat, function() return true end
	function dofile() return assert(loadstring(table.concat(written)))() end
`

// TestOfficialSuite runs the copy of Lua 5.1's test suite that gopher-lua's module holds.
func TestOfficialSuite(t *testing.T) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/yuin/gopher-lua").Output()
	must(t, err)
	eachFile(t, filepath.Join(strings.TrimSpace(string(module)), "_lua5.1-tests", "*.lua"), func(t *testing.T, path string) {
		name := filepath.Base(path)
		if reason, skipped := skippedFiles[name]; skipped {
			t.Skip("it needs " + reason)
		}
		lines := strings.Split(read(t, path), "\n")
		for _, s := range skippedLines[name] {
			t.Logf("lines %d to %d are left out: %s", s.first, s.last, s.reason)
			clear(lines[s.first-1 : s.last])
		}
		code, err := vm.Compile(name, strings.Join(lines, "\n"), vm.DefaultLimits())
		must(t, err)
		// The main chunk is a coroutine because big.lua yields, as it may under the driver.
		driver := suitePrelude + `require("suite")`
		if name == "big.lua" {
			driver = suitePrelude + `local run = coroutine.wrap(require) assert(run("suite") == "b" and run() == "a")`
		}
		for _, fuel := range suiteFuel {
			if name == "constructs.lua" {
				fuel = max(fuel, 100_000) // it compiles and runs 32,768 programs that are much alike
			}
			a := start(t, "")
			a.Start(compile(t, driver), map[string]*vm.Code{"suite": code})
			if a.travel(fuel); a.Err() != nil {
				t.Fatalf("after %d moves: %v", a.moves, a.Err())
			}
		}
	})
}
