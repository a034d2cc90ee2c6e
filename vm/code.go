package vm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"sync"
	"unique"

	"github.com/dustin/go-humanize"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
	"github.com/sojourn-agents/sojourn/vm/internal/compile"
)

// Hash names a Code.
type Hash [16]byte

// Code is a compiled chunk. It never changes, and any number of machines may run it at once.
type Code struct {
	chunk   *bc.Chunk
	bytes   []byte
	hash    Hash
	protos  []*proto
	records []*Table // the models of NewRecord
	names   names
	size    int
}

// Compile compiles Lua source. The name stands in its error messages.
func Compile(name, source string, limits Limits) (*Code, error) {
	return compileCode(name, source, limits, false)
}

func compileCode(name, source string, limits Limits, console bool) (*Code, error) {
	if len(source) > limits.SourceSize {
		return nil, fmt.Errorf("%s is %s; limits.source_size is %s", name, sizeText(len(source)), sizeText(limits.SourceSize))
	}
	chunk, err := compile.Source(name, source, compile.Options{Nesting: limits.Nesting, Console: console})
	if err != nil {
		return nil, err
	}
	if err := chunk.Verify(); err != nil {
		return nil, fmt.Errorf("%s was compiled wrongly: %w", name, err)
	}
	return link(chunk, chunk.Encode()), nil
}

func sizeText(bytes int) string { return humanize.IBytes(uint64(max(0, bytes))) }

// Incomplete reports whether source is the beginning of a chunk, and not yet a whole one.
func Incomplete(source string) bool {
	_, err := Compile("input", source, DefaultLimits())
	var fault *compile.Error
	return errors.As(err, &fault) && fault.AtEnd
}

// LoadCode verifies and loads the Bytes of a Code, from anywhere. It keeps data.
func LoadCode(data []byte) (*Code, error) {
	chunk, err := bc.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("cannot load the code: %w", err)
	}
	return link(chunk, data), nil
}

// Hash is the name by which snapshots refer to c.
func (c *Code) Hash() Hash { return c.hash }

// Bytes is the stored form of c. The caller must not change it.
func (c *Code) Bytes() []byte { return c.bytes }

// Requires lists the modules that c requires by a literal name.
func (c *Code) Requires() []string { return c.chunk.Requires }

// A proto is a function without its upvalues: Lua code, or a Go function.
type proto struct {
	entry  *instruction // the one before the first; nil if a call needs more than a frame
	params int
	room   int // the slots of a frame, from the function's own
	cost   int

	*bc.Function
	code         *Code
	number       int // among the code's
	instructions []instruction

	name     string
	native   Func
	builtin  *closure // the one closure of native that has no upvalues
	iterator iterator
}

// frameSlack is what a frame takes beside its registers: the function, and a slot above them.
const frameSlack = 2

// iterator marks the functions that a for loop runs without calling them.
type iterator uint8

const (
	iteratesPairs iterator = iota + 1
	iteratesList
)

type closure struct {
	header
	proto *proto
	env   *Table
	up    []Value
}

const closureSize = 48

func newClosure(p *proto, env *Table, upvalues int) (c *closure) {
	switch upvalues {
	case 0:
		c = new(closure)
	case 1:
		c = withRoom(func(c *closure, room *[1]Value) { c.up = room[:] })
	case 2:
		c = withRoom(func(c *closure, room *[2]Value) { c.up = room[:] })
	case 3, 4:
		c = withRoom(func(c *closure, room *[4]Value) { c.up = room[:upvalues] })
	default:
		c = &closure{up: make([]Value, upvalues)}
	}
	c.proto, c.env = p, env
	return c
}

// instruction is a bytecode instruction made ready to run.
type instruction struct {
	op      bc.Op
	site    uint8 // its entry among a machine's hints
	a, b, c offset
	d       int32
	count   int16 // B of a call or a return
	want    int16 // C, where that is a count; the fuel of a way back is in b
	k       Value
}

// many is bytecode.Many, as a count that no comparison mistakes.
const many = -1

// These operations are special cases, chosen when code is loaded.
const (
	opGetItem   = bc.OpCount + iota // R[A] = R[B][D+1]
	opSetItem                       // R[B][D+1] = R[A]
	opKSub                          // R[A] = K - R[B]
	opKDiv                          // R[A] = K / R[B]
	opReturnOne                     // return R[A]
	opSlow                          // has no fast path
	opContinue                      // go on with a frame that is not Lua's
)

func link(chunk *bc.Chunk, data []byte) *Code {
	sum := sha256.Sum256(data)
	c := &Code{chunk: chunk, bytes: data, hash: Hash(sum[:len(Hash{})]), size: 2 * len(data)}
	constants := make([]Value, len(chunk.Constants))
	for i, k := range chunk.Constants {
		constants[i] = c.constant(k)
	}
	for _, keys := range chunk.Records {
		model := NewTable(0, len(keys))
		for _, key := range keys {
			model.insert(c.names.intern(key), trueValue)
		}
		c.records = append(c.records, model)
		c.size += model.footprint()
	}
	var site uint8
	for number, f := range chunk.Functions {
		p := &proto{
			Function: f, code: c, number: number, name: f.Name,
			params: int(f.Params), room: int(f.Registers) + frameSlack, cost: 2 + len(f.Code)/8,
			// One more at each end keeps pointers to "the one before" and "the one after" inside.
			instructions: make([]instruction, len(f.Code)+2),
		}
		for pc, in := range f.Code {
			ready := prepare(in, constants)
			if ready.k.isString() {
				site++
			}
			ready.site = site
			p.instructions[pc+1] = ready
		}
		if !f.Vararg {
			p.entry = &p.instructions[0]
		}
		c.protos = append(c.protos, p)
		c.size += 256 + 2*instructionSize*len(f.Code)
	}
	return c
}

func (c *Code) constant(k bc.Constant) Value {
	switch k.Kind {
	case bc.False, bc.True:
		return Bool(k.Kind == bc.True)
	case bc.Number:
		return Number(math.Float64frombits(k.Bits))
	case bc.String:
		return c.names.intern(k.Text)
	}
	return Nil
}

func prepare(in bc.Instruction, constants []Value) instruction {
	count := func(n uint8) int16 {
		if n == bc.Many {
			return many
		}
		return int16(n)
	}
	ready := instruction{
		op: in.Op, a: offsetOf(in.A), b: offsetOf(in.B), c: offsetOf(in.C), d: in.D,
		count: count(in.B), want: count(in.C),
	}
	if in.Op.Operands()&bc.HasK != 0 {
		ready.k = constants[in.K]
	}
	if in.Op.Operands()&bc.Backward != 0 {
		ready.b = offset(min(1+max(0, -int(in.D))/4, math.MaxUint16))
	}
	item, whole := ready.k.whole()
	switch isField := in.Op == bc.GetField || in.Op == bc.SetField; {
	case isField && whole && 0 < item && item <= math.MaxInt32:
		ready.op, ready.d = opGetItem+in.Op-bc.GetField, int32(item-1)
	case !ready.k.isString() && (isField || in.Op == bc.Self || in.Op == bc.GetGlobal || in.Op == bc.SetGlobal):
		ready.op = opSlow
	case ready.k.isLongString() && in.Op != bc.Load:
		ready.op = opSlow
	case in.Op == bc.SubK && in.C != 0:
		ready.op = opKSub
	case in.Op == bc.DivK && in.C != 0:
		ready.op = opKDiv
	case in.Op == bc.ModK && in.C != 0:
		ready.op = opSlow
	case in.Op == bc.IterCall:
		ready.count = 2
	case in.Op == bc.Return && in.B == 1:
		ready.op = opReturnOne
	}
	return ready
}

// names keeps strings interned, so that a key in a table and one in code are the same pointer.
type names []unique.Handle[string]

func (n *names) intern(s string) Value {
	const longestName = 64
	if len(s) == 1 {
		return oneByte[s[0]]
	} else if len(s) > longestName {
		return String(s)
	}
	handle := unique.Make(s)
	*n = append(*n, handle)
	return String(handle.Value())
}

var permanent struct {
	sync.Mutex
	names map[unique.Handle[string]]struct{}
}

// intern is for the library's names, which are kept for good.
func intern(s string) Value {
	permanent.Lock()
	defer permanent.Unlock()
	if permanent.names == nil {
		permanent.names = map[unique.Handle[string]]struct{}{}
	}
	handle := unique.Make(s)
	permanent.names[handle] = struct{}{}
	return String(handle.Value())
}
