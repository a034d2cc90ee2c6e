package bytecode

import (
	"errors"
	"fmt"
	"slices"
)

// Verify checks all that the interpreter takes on trust: that operands stay inside their
// frame, closure and chunk, that control stays inside its function, and that every way back
// costs fuel. The types of values are checked as the code runs.
func (c *Chunk) Verify() error {
	if len(c.Functions) == 0 || len(c.Functions[0].Captures) > 0 {
		return errors.New("no main function")
	}
	for _, keys := range c.Records {
		if len(keys) > MaxRecord {
			return errors.New("a record has too many keys")
		}
		for i, key := range keys {
			if len(key) > MaxRecordKey || slices.Contains(keys[:i], key) {
				return errors.New("a record has a long or repeated key")
			}
		}
	}
	for n, f := range c.Functions {
		if err := c.verifyFunction(f); err != nil {
			return fmt.Errorf("function %d: %w", n, err)
		}
	}
	return nil
}

func (c *Chunk) verifyFunction(f *Function) error {
	if f.Registers > MaxRegisters || f.Params > f.Registers || len(f.Captures) > MaxCaptures {
		return errors.New("its frame is too large")
	}
	if len(f.Code) == 0 || f.Code[len(f.Code)-1].Op != Return {
		return errors.New("it does not end in a return")
	}
	for _, local := range f.Locals {
		if local.Register >= f.Registers {
			return errors.New("a local is outside its frame")
		}
	}
	for pc, in := range f.Code {
		if in.Op == Invalid || in.Op >= OpCount || !c.operandsFit(f, pc, in) || !c.rangesFit(f, in) {
			return fmt.Errorf("instruction %d is invalid", pc)
		}
	}
	return nil
}

func (c *Chunk) operandsFit(f *Function, pc int, in Instruction) bool {
	uses := func(o Operands) bool { return in.Op.Operands()&o != 0 }
	target := pc + 1 + int(in.D)
	switch {
	case in.Live > f.Registers,
		in.A >= f.Registers, // the interpreter takes its address whatever the operation
		uses(RegisterB) && in.B >= f.Registers,
		uses(RegisterC) && in.C >= f.Registers,
		uses(UpvalueB) && int(in.B) >= len(f.Captures),
		uses(HasK) && (in.K < 0 || int(in.K) >= len(c.Constants)),
		uses(NumberK) && c.Constants[in.K].Kind != Number,
		uses(Forward|IndexD) && in.D < 0,
		uses(Forward|Backward) && (target < 0 || target >= len(f.Code)):
		return false
	}
	return true
}

func (c *Chunk) rangesFit(f *Function, in Instruction) bool {
	fits := func(first uint8, count int) bool { return int(first)+count <= int(f.Registers) }
	counted := func(first, count uint8) bool { return count == Many || fits(first, int(count)) }
	switch in.Op {
	case Self:
		return fits(in.A, 2)
	case NewList:
		return counted(in.B, in.C)
	case SetList:
		return counted(in.B, in.C) && int(in.D) <= len(f.Code)
	case NewRecord:
		return int(in.D) < len(c.Records) && fits(in.B, len(c.Records[in.D]))
	case Concat:
		return in.C >= 2 && fits(in.B, int(in.C))
	case ForPrep, ForLoop:
		return fits(in.A, 4)
	case IterCall, IterLoop:
		return in.C != Many && fits(in.A, 3+max(3, int(in.C)))
	case Call, TailCall:
		return counted(in.A+1, in.B) && counted(in.A, in.C)
	case Return:
		return counted(in.A, in.B)
	case Vararg, ArgTable:
		return f.Vararg && counted(in.A, in.C)
	case Closure:
		return int(in.D) < len(c.Functions) && !slices.ContainsFunc(c.Functions[in.D].Captures, func(from Capture) bool {
			if from.Upvalue {
				return int(from.Index) >= len(f.Captures)
			}
			return from.Index >= f.Registers
		})
	}
	return true
}
