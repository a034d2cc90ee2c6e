package runtime

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sojourn-agents/sojourn/vm"
)

// Script is the source of an agent.
type Script struct {
	Name, Source string
	Modules      map[string]string // its own, by the name given to require
}

// maxScriptFile is far above limits.source_size, and only keeps a wrong path from filling the memory.
const maxScriptFile = 256 << 20

// ReadScript reads a script and the modules beside it that it requires by a
// literal name: require("lib.tax") is lib/tax.lua or lib/tax/init.lua.
func ReadScript(path string) (Script, error) {
	source, err := readSource(path)
	if err != nil {
		return Script{}, err
	}
	script := Script{Name: filepath.Base(path), Source: source, Modules: map[string]string{}}
	return script, script.addRequired(filepath.Dir(path), script.Name, source)
}

func readSource(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	source, err := io.ReadAll(io.LimitReader(file, maxScriptFile+1))
	if len(source) > maxScriptFile {
		err = fmt.Errorf("%s is over %s, too large for a script", path, Size(maxScriptFile))
	}
	return string(source), errors.Join(err, file.Close())
}

func (s *Script) addRequired(dir, name, source string) error {
	code, err := vm.Compile(name, source, vm.DefaultLimits())
	if err != nil {
		return nil // Launch reports it, under the host's own limits
	}
	for _, module := range code.Requires() {
		base := modulePath(module)
		if _, have := s.Modules[module]; have || !filepath.IsLocal(base) {
			continue
		}
		for _, file := range []string{base + ".lua", base + "/init.lua"} {
			source, err := readSource(filepath.Join(dir, file))
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if s.Modules[module] = source; err == nil {
				err = s.addRequired(dir, file, source)
			}
			if err != nil {
				return err
			}
			break
		}
	}
	return nil
}

func modulePath(module string) string { return strings.ReplaceAll(module, ".", "/") }

// scriptCache keeps small scripts compiled, since built-in agents are launched again and again.
type scriptCache struct {
	mu    sync.Mutex
	codes map[[2]string]*vm.Code
}

func (c *scriptCache) compile(name, source string, limits vm.Limits) (*vm.Code, error) {
	const maxScripts, maxSource = 64, 64 << 10
	key := [2]string{name, source}
	c.mu.Lock()
	code := c.codes[key]
	c.mu.Unlock()
	if code != nil {
		return code, nil
	}
	code, err := vm.Compile(name, source, limits)
	if err != nil || len(source) > maxSource {
		return code, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.codes == nil || len(c.codes) >= maxScripts {
		c.codes = map[[2]string]*vm.Code{}
	}
	c.codes[key] = code
	return code, nil
}
