package control

// ImportRequest is hostd import. The file's bytes are the call's input.
type ImportRequest struct {
	Table       string `arg:"" help:"The table to add the rows to; it is made if need be."`
	File        string `arg:"" help:"The file, or - for standard input."`
	InputFormat string `help:"csv, tsv or jsonl, if the file's name and content do not tell." enum:",csv,tsv,jsonl" default:"" placeholder:"FORMAT"`
	Delimiter   string `help:"The character between fields, or tab." placeholder:"CHAR"`
	Encoding    string `help:"Such as windows-1252. Default: UTF-8, or what the byte order mark says." placeholder:"NAME"`
	Decimal     string `help:"The decimal mark: . or ," placeholder:"MARK"`
	Dates       string `help:"How to read 03/04/2026: dmy, mdy, or text to leave it." enum:",dmy,mdy,text" default:"" placeholder:"ORDER"`
	Size        int64  `kong:"-"` // of the file, if it is known
}

// The commands on this host's own database.
const (
	Import Command[ImportRequest] = "import"
	Exec   Command[string]        = "exec"
)
