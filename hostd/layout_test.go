package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

// layers are the top-level folders. Each may import only those after it.
var layers = []string{"hostd", "scripts", "agents", "runtime", "transport", "vm"}

func mayImport(file, imported string) bool {
	from, _, _ := strings.Cut(file, "/")
	to, _, _ := strings.Cut(imported, "/")
	switch {
	case imported == "hostd/hostdtest": // it runs the binary, which any layer's tests may do
		return strings.HasSuffix(file, "_test.go")
	case from == "transport" && to == "vm":
		return false
	default:
		return slices.Index(layers, from) <= slices.Index(layers, to)
	}
}

func TestImportsRunDown(t *testing.T) {
	if mayImport("vm/run.go", "runtime") || mayImport("transport/node.go", "vm") || !mayImport("agents/agents.go", "vm") {
		t.Fatal("the rule itself is wrong")
	}
	root := os.DirFS("..")
	checked := 0
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		top, _, _ := strings.Cut(name, "/")
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (top == "bench" || top[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case path.Ext(name) != ".go":
			return nil
		case !slices.Contains(layers, top):
			t.Errorf("%s is outside the layers %v", name, layers)
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "github.com/sojourn-agents/sojourn/"); ours {
				checked++
				if !mayImport(name, imported) {
					t.Errorf("%s may not import %s", name, imported)
				}
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}
