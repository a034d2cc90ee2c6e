package vm

import (
	"fmt"
	"hash/maphash"
	"math"
	"strconv"
	"strings"
	"unsafe"

	"github.com/sojourn-agents/sojourn/vm/internal/numeral"
)

// Value is a Lua value. The zero Value is nil. Compare values with Equal, not ==.
//
//	         p           n
//	nil      nil         0
//	false    nil         1
//	number   &numberTag  its bits
//	string   its bytes   tagString, length, hash; or if it is long, tagString, unhashed, length
//	others   the object  their tag
//
// Tags are signalling NaNs, which arithmetic never yields and Number never lets in. So n alone
// says what p points to, and every use of unsafe rests on that or on the verifier.
type Value struct {
	p unsafe.Pointer
	n uint64
}

const (
	tagTrue = 0x7ff0<<48 + 1 + iota
	tagTable
	tagFunction
	tagThread
	tagCell

	tagString = 0x7ff4 << 48
	unhashed  = 1 << 47
	maxHashed = 512
	maxString = 1<<31 - 1
	valueSize = int(unsafe.Sizeof(Value{}))
)

var (
	numberTag byte
	anchor    byte // what true and "" point to, since only nil and false may point to nothing

	// Nil is nil.
	Nil Value

	falseValue = Value{n: 1}
	trueValue  = Value{unsafe.Pointer(&anchor), tagTrue}
)

// Bool makes a boolean.
func Bool(b bool) Value {
	if b {
		return trueValue
	}
	return falseValue
}

// Number makes a number.
func Number(f float64) Value {
	if math.IsNaN(f) {
		f = math.NaN()
	}
	return number(f)
}

// Integer makes a number, or beyond 2^53, where a number might lose digits, its decimal string.
func Integer(n int64) Value {
	if n < -numeral.MaxExact || n > numeral.MaxExact {
		return String(strconv.FormatInt(n, 10))
	}
	return number(float64(n))
}

// number is for the results of arithmetic.
func number(f float64) Value { return Value{unsafe.Pointer(&numberTag), math.Float64bits(f)} }
func integer(i int) Value    { return number(float64(i)) }

// String makes a string, of less than 2 GiB.
func String(s string) Value {
	switch size := uint64(len(s)); {
	case size == 0:
		return Value{unsafe.Pointer(&anchor), tagString}
	case size <= maxHashed:
		return Value{unsafe.Pointer(unsafe.StringData(s)), tagString | size<<32 | maphash.String(hashSeed, s)>>32}
	case size <= maxString:
		return Value{unsafe.Pointer(unsafe.StringData(s)), tagString | unhashed | size}
	}
	panic("vm: a string of 2 GiB")
}

// adopt makes a string of bytes that nothing will change again.
func adopt(b []byte) Value { return String(unsafe.String(unsafe.SliceData(b), len(b))) }

// Value returns t as a value.
func (t *Table) Value() Value   { return Value{unsafe.Pointer(t), tagTable} }
func (c *closure) value() Value { return Value{unsafe.Pointer(c), tagFunction} }
func (t *thread) value() Value  { return Value{unsafe.Pointer(t), tagThread} }
func (c *cell) value() Value    { return Value{unsafe.Pointer(c), tagCell} }

// IsNil reports whether v is nil.
func (v Value) IsNil() bool { return v.p == nil && v.n == 0 }

// Truthy reports whether v is neither nil nor false.
func (v Value) Truthy() bool { return v.p != nil }

// IsFunction reports whether v is a function.
func (v Value) IsFunction() bool { return v.n == tagFunction }
func (v Value) isNumber() bool   { return v.p == unsafe.Pointer(&numberTag) }
func (v Value) isString() bool   { return v.n>>48 == tagString>>48 }
func (v Value) isTable() bool    { return v.n == tagTable }
func (v Value) isThread() bool   { return v.n == tagThread }
func (v Value) isCell() bool     { return v.n == tagCell }
func (v Value) isObject() bool   { return v.n-tagTable <= tagCell-tagTable }

// float is safe on any value, and is a whole number above zero only for such a number.
func (v Value) float() float64    { return math.Float64frombits(v.n) }
func (v Value) text() string      { return unsafe.String((*byte)(v.p), v.length()) }
func (v Value) table() *Table     { return (*Table)(v.p) }
func (v Value) closure() *closure { return (*closure)(v.p) }
func (v Value) thread() *thread   { return (*thread)(v.p) }
func (v Value) cell() *cell       { return (*cell)(v.p) }
func (v Value) header() *header   { return (*header)(v.p) }
func (v Value) address() uint64   { return uint64(uintptr(v.p)) }

func (v Value) isLongString() bool  { return v.n>>47 == (tagString|unhashed)>>47 }
func (v Value) isShortString() bool { return v.n>>47 == tagString>>47 }

func (v Value) length() int {
	if v.n&unhashed != 0 {
		return int(uint32(v.n))
	}
	return int(uint16(v.n >> 32))
}

// header begins every object.
type header struct {
	mark   uint32 // of the last census that reached it, or its number in a snapshot since
	serial uint32 // what tostring showed for it, or 0
}

// A cell holds a variable that closures share.
type cell struct {
	header
	contents Value
}

// registers is the frame of a running function, which the verifier keeps its code inside.
type registers struct{ first *Value }

// offset is a register's number, scaled to bytes.
type offset uint16

func offsetOf(register uint8) offset { return offset(int(register) * valueSize) }
func (o offset) register() int       { return int(o) / valueSize }

func (r registers) at(o offset) *Value { return (*Value)(unsafe.Add(unsafe.Pointer(r.first), o)) }

// closure is the running function, which lies just below its registers.
func (r registers) closure() *closure {
	return *(**closure)(unsafe.Add(unsafe.Pointer(r.first), -valueSize))
}

// after is the nth register after v.
func (v *Value) after(n int) *Value { return (*Value)(unsafe.Add(unsafe.Pointer(v), n*valueSize)) }

// fill sets want registers from v on to the count values from another on, and then to nil.
// It copies upwards.
func (v *Value) fill(want int, from *Value, count int) {
	for i := range want {
		if i < count {
			*v.after(i) = *from.after(i)
		} else {
			*v.after(i) = Nil
		}
	}
}

// slotOf is the place of a register on the stack.
func (th *thread) slotOf(v *Value) int {
	return int((uintptr(unsafe.Pointer(v)) - uintptr(unsafe.Pointer(unsafe.SliceData(th.stack)))) / uintptr(valueSize))
}

const instructionSize = int(unsafe.Sizeof(instruction{}))

func (in *instruction) next() *instruction {
	return (*instruction)(unsafe.Add(unsafe.Pointer(in), instructionSize))
}

// jump returns the instruction before the target, as if that one had just run.
func (in *instruction) jump() *instruction {
	return (*instruction)(unsafe.Add(unsafe.Pointer(in), int(in.d)*instructionSize))
}

// pcOf is the number of one of p's instructions, or -1 before the first.
func (p *proto) pcOf(in *instruction) int {
	return int(uintptr(unsafe.Pointer(in))-uintptr(unsafe.Pointer(&p.instructions[0])))/instructionSize - 1
}

// AsNumber returns v if it is a number.
func (v Value) AsNumber() (float64, bool) {
	if !v.isNumber() {
		return 0, false
	}
	return v.float(), true
}

// AsString returns v if it is a string.
func (v Value) AsString() (string, bool) {
	if !v.isString() {
		return "", false
	}
	return v.text(), true
}

// AsBool returns v if it is a boolean.
func (v Value) AsBool() (value, ok bool) { return v == trueValue, v == trueValue || v == falseValue }

// AsTable returns v if it is a table.
func (v Value) AsTable() (*Table, bool) {
	if !v.isTable() {
		return nil, false
	}
	return v.table(), true
}

// Equal is Lua's rawequal.
func (v Value) Equal(w Value) bool {
	if v.isNumber() {
		return w.isNumber() && v.float() == w.float()
	}
	return v.n == w.n && (v.p == w.p || v.sameText(w))
}

// same compares keys, among which there is no NaN and only one zero.
func (v Value) same(w Value) bool { return v.n == w.n && (v.p == w.p || v.sameText(w)) }

// sameText stays a call so that Equal and same can be inlined.
//
//go:noinline
func (v Value) sameText(w Value) bool { return v.isString() && v.text() == w.text() }

// toNumber converts a string too, as arithmetic does.
func (v Value) toNumber() (float64, bool) {
	if v.isString() {
		return numeral.Parse(v.text())
	}
	return v.AsNumber()
}

// TypeName is what Lua's type returns.
func (v Value) TypeName() string { return typeNames[v.kind()].text() }

const (
	kindNil = iota
	kindBoolean
	kindNumber
	kindString
	kindTable
	kindFunction
	kindThread
	kindCell
)

var typeNames = [...]Value{
	intern("nil"), intern("boolean"), intern("number"), intern("string"),
	intern("table"), intern("function"), intern("thread"), intern("userdata"),
}

func (v Value) kind() int {
	switch {
	case v.isNumber():
		return kindNumber
	case v.isString():
		return kindString
	case v.isObject():
		return kindTable + int(v.n-tagTable)
	case v.IsNil():
		return kindNil
	}
	return kindBoolean
}

// String is what tostring gives without metamethods.
func (v Value) String() string {
	switch v.kind() {
	case kindNil:
		return "nil"
	case kindBoolean:
		return fmt.Sprint(v.Truthy())
	case kindNumber:
		return string(numeral.Append(make([]byte, 0, 24), v.float()))
	case kindString:
		return v.text()
	}
	if v.isBuiltin() {
		return "function: builtin: " + v.closure().proto.name
	}
	if v.header().serial == 0 {
		return v.TypeName()
	}
	return fmt.Sprintf("%s: 0x%08x", v.TypeName(), v.header().serial)
}

// isBuiltin reports whether v is a Go function that all machines share.
func (v Value) isBuiltin() bool { return v.IsFunction() && v.closure().proto.builtin == v.closure() }

// excerpt makes a string of a part of whole, without keeping a much larger whole alive.
func excerpt(part, whole string) Value {
	switch {
	case len(part) == 1:
		return oneByte[part[0]]
	case len(whole) <= 64 || len(part) == len(whole):
		return String(part)
	}
	return String(strings.Clone(part))
}

// oneByte has the one copy of each such string.
var oneByte = func() (all [256]Value) {
	text := new([256]byte)
	for b := range all {
		text[b] = byte(b)
		all[b] = adopt(text[b : b+1])
	}
	return all
}()
