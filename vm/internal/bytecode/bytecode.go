// Package bytecode defines compiled Lua as it is stored and sent, and verifies it.
package bytecode

// Op is an operation. The numbers are a stored format: add new ones at the end.
type Op uint8

// R[x] is a register, U[x] an upvalue and K the instruction's constant. A variable that is
// both captured and assigned lives in a cell; other captured variables are copied.
// A count of Many stands for all values up to the top of the stack.
const (
	Invalid   Op = iota
	Move         // R[A] = R[B]
	Load         // R[A] = K
	GetUp        // R[A] = U[B]
	GetUpCell    // R[A] = contents of U[B]
	SetUpCell    // contents of U[B] = R[A]
	NewCell      // R[A] = a cell that holds R[A]
	GetCell      // R[A] = contents of R[B]
	SetCell      // contents of R[B] = R[A]
	GetGlobal    // R[A] = environment[K]
	SetGlobal    // environment[K] = R[A]
	GetTable     // R[A] = R[B][R[C]]
	SetTable     // R[B][R[C]] = R[A]
	GetField     // R[A] = R[B][K]
	SetField     // R[B][K] = R[A]
	Self         // R[A], R[A+1] = R[B][K], R[B]
	NewList      // R[A] = a list of the C values from R[B]
	NewRecord    // R[A] = a table with the keys Records[D] and the values from R[B]
	SetList      // R[A][D+1], ... = the C values from R[B]
	Add          // R[A] = R[B] + R[C]
	Sub          // R[A] = R[B] - R[C]
	Mul          // R[A] = R[B] * R[C]
	Div          // R[A] = R[B] / R[C]
	Mod          // R[A] = R[B] % R[C]
	Pow          // R[A] = R[B] ^ R[C]
	AddK         // R[A] = R[B] + K, or K + R[B] if C is 1; likewise the next five
	SubK         // R[A] = R[B] - K
	MulK         // R[A] = R[B] * K
	DivK         // R[A] = R[B] / K
	ModK         // R[A] = R[B] % K
	PowK         // R[A] = R[B] ^ K
	Negate       // R[A] = -R[B]
	Not          // R[A] = not R[B]
	Length       // R[A] = #R[B]
	Concat       // R[A] = the C values from R[B], joined
	Jump         // skip D instructions
	Loop         // go back -D instructions, for fuel
	Test         // jump if R[A] is true and C is 1, or false and C is 0; likewise the next eight
	Eq           // R[A] == R[B]
	Lt           // R[A] < R[B]
	Le           // R[A] <= R[B]
	EqK          // R[A] == K
	LtK          // R[A] < K
	LeK          // R[A] <= K
	GtK          // R[A] > K
	GeK          // R[A] >= K
	ForPrep      // jump if R[A] is already past R[A+1] in steps of R[A+2]; else R[A+3] = R[A]
	ForLoop      // R[A] += R[A+2]; unless past R[A+1], R[A+3] = R[A] and loop
	IterCall     // C values from R[A+3] = R[A](R[A+1], R[A+2]); may do IterLoop's work too
	IterLoop     // unless R[A+3] is nil, R[A+2] = R[A+3] and loop
	Call         // C values from R[A] = R[A](the B values after it)
	TailCall     // return R[A](the B values after it); a Return of Many follows
	Return       // return the B values from R[A]
	Closure      // R[A] = a closure of Functions[D]
	Vararg       // C values from R[A] = ...
	ArgTable     // R[A] = {n = select("#", ...), ...}
	OpCount
)

const (
	// Many is the count that is only known when the instruction runs.
	Many = 255
	// MaxRegisters bounds the frame of a function.
	MaxRegisters = 250
	// MaxCaptures bounds the upvalues of a function.
	MaxCaptures = 250
	// MaxRecord bounds the keys of a NewRecord.
	MaxRecord = 32
	// MaxRecordKey bounds the length of each of those keys.
	MaxRecordKey = 64
)

// Instruction is one operation with its operands.
type Instruction struct {
	Op      Op
	A, B, C uint8
	Live    uint8 // registers from here up hold nothing that this or a later instruction reads
	D       int32
	K       int32 // an index into Chunk.Constants
	Line    int32
}

// Kind is the type of a constant.
type Kind uint8

// The kinds of constants.
const (
	Nil Kind = iota
	False
	True
	Number
	String
)

// Constant is a literal. A number is kept as its bits, so that 0 and -0 stay apart.
type Constant struct {
	Kind Kind
	Bits uint64
	Text string
}

// Capture says where a new closure finds one of its upvalues.
type Capture struct {
	Name    string
	Upvalue bool // in the enclosing function's upvalues rather than its registers
	Index   uint8
}

// Local names a register from instruction Start up to End.
type Local struct {
	Name       string
	Register   uint8
	Start, End int32
}

// Function is the code of one Lua function.
type Function struct {
	Name      string
	Line      int32
	Params    uint8
	Registers uint8
	Vararg    bool
	Code      []Instruction
	Captures  []Capture
	Locals    []Local
}

// Chunk is a compiled source file. Its first function is the file itself.
type Chunk struct {
	Name      string
	Requires  []string
	Constants []Constant
	Records   [][]string
	Functions []*Function
}

// Operands says which fields of an instruction an operation uses, and how. A is always a register.
type Operands uint16

// The uses of operands.
const (
	RegisterB Operands = 1 << iota
	RegisterC
	UpvalueB
	WritesA
	AnyK
	NumberK
	Forward
	Backward
	IndexD

	HasK = AnyK | NumberK
	HasD = Forward | Backward | IndexD

	unary = WritesA | RegisterB
)

// Operands describes op, which must be below OpCount.
func (op Op) Operands() Operands { return operands[op] }

var operands = [OpCount]Operands{
	Move: unary, Load: WritesA | AnyK,
	GetUp: WritesA | UpvalueB, GetUpCell: WritesA | UpvalueB, SetUpCell: UpvalueB,
	NewCell: WritesA, GetCell: unary, SetCell: RegisterB,
	GetGlobal: WritesA | AnyK, SetGlobal: AnyK,
	GetTable: unary | RegisterC, SetTable: RegisterB | RegisterC,
	GetField: unary | AnyK, SetField: RegisterB | AnyK, Self: unary | AnyK,
	NewList: unary, NewRecord: unary | IndexD, SetList: RegisterB | IndexD,
	Add: unary | RegisterC, Sub: unary | RegisterC, Mul: unary | RegisterC,
	Div: unary | RegisterC, Mod: unary | RegisterC, Pow: unary | RegisterC,
	AddK: unary | NumberK, SubK: unary | NumberK, MulK: unary | NumberK,
	DivK: unary | NumberK, ModK: unary | NumberK, PowK: unary | NumberK,
	Negate: unary, Not: unary, Length: unary, Concat: unary,
	Jump: Forward, Loop: Backward, Test: Forward,
	Eq: Forward | RegisterB, Lt: Forward | RegisterB, Le: Forward | RegisterB,
	EqK: Forward | AnyK, LtK: Forward | NumberK, LeK: Forward | NumberK,
	GtK: Forward | NumberK, GeK: Forward | NumberK,
	ForPrep: Forward, ForLoop: Backward,
	IterCall: Backward, IterLoop: Backward,
	Call: WritesA, TailCall: WritesA,
	Closure: WritesA | IndexD, Vararg: WritesA, ArgTable: WritesA,
}
