package sitedb

import (
	"fmt"
	"strings"
	"testing"
)

func importText(t testing.TB, db *DB, table, text string, o ImportOptions) (Imported, error) {
	return db.Import(t.Context(), table, strings.NewReader(text), o)
}

func TestImportSpellings(t *testing.T) {
	const want = "1,'Zoë',1234.5,'2024-01-31'; 2,'5\" nail',-0.25,'2024-02-01'; 3,NULL,7.0,NULL"
	const clean = "id,name,price,day\n1,Zoë,1234.5,2024-01-31\n2,5\" nail,-0.25,2024-02-01\n3,,7,\n"
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16 := "\xff\xfe"
	for _, r := range replace(",", "\t") {
		utf16 += string([]byte{byte(r), 0})
	}
	const objects = `{"id":1,"name":"Zo\u00eb","price":12345e-1,"day":"2024-01-31"}
		{"name": "5\" nail", "ID": 2, "price": -0.25, "day": "2024-02-01"}
		{"id":3,"name":null,"price":7}`
	db := open(t, Config{})
	for name, text := range map[string]string{
		"clean":         clean,
		"bom":           "\uFEFF" + replace("\n", "\r\n"),
		"mac":           strings.TrimSpace(replace("\n", "\r")),
		"utf16":         utf16,
		"quoted":        replace(`5" nail`, `"5"" nail"`, "1234.5", `"1,234.50"`, ",,", `,"",`),
		"german":        replace("1234.5", "1.234,5", ".", ",", ",", ";", "2024-01-31", "31.01.2024", "2024-02-01", "1.2.2024"),
		"american":      replace("2024-01-31", "1/31/2024", "2024-02-01", "2/1/2024", "-0.25", "(0.25)"),
		"named months":  replace("2024-01-31", "31-Jan-2024", "2024-02-01", `"February 1, 2024"`),
		"sep":           "sep=|\n" + replace(",", "|"),
		"padded":        replace(",", ", ", ",\n", ",\n"),
		"title":         "Sales report,,,\nExported:,2024-03-01,,\n,,,\n" + clean,
		"two headers":   "Item,,Sale,\n" + clean,
		"empty rows":    replace("\n", "\n\n , ,,\n"),
		"empty columns": replace("\n", ",,\n"),
		"total":         clean + "Total,,1241.25,\n",
		"two pages":     replace("\n3,", "\nid,name,price,day\n3,"),
		"json lines":    objects,
		"json array":    "[\n" + strings.ReplaceAll(objects, "}\n", "},\n") + "]\n",
	} {
		for _, existing := range []bool{false, true} {
			if got, err := importText(t, db, name, text, ImportOptions{}); err != nil || got.Rows != 3 || got.Created == existing {
				t.Errorf("%s: %+v, %v", name, got, err)
				break
			}
			expect(t, db, "SELECT DISTINCT * FROM "+QuoteName(name)+" ORDER BY id", want)
		}
	}
}

func TestImportLosesNothing(t *testing.T) {
	db := open(t, Config{})
	for i, c := range [][2]string{
		{"007\n12", "'007'; '12'"},
		{"12345678901234567890\n1", "'12345678901234567890'; '1'"},
		{"9223372036854775807\n-9223372036854775808", "9223372036854775807; -9223372036854775808"},
		{"9007199254740993\n0.5", "9007199254740993; 0.5"},
		{"0.30000000000000004\n1.5E-7\n.5", "0.30000000000000004; 1.5e-07; 0.5"},
		{"3.14159265358979323846\n1", "'3.14159265358979323846'; '1'"},
		{"1.0e999\n1.0e-999", "'1.0e999'; '1.0e-999'"},
		{"+4912345\n1", "'+4912345'; '1'"},
		{"12E45\n1", "'12E45'; '1'"},
		{"555 123 456\n1", "'555 123 456'; '1'"},
		{"192.168.100.200", "'192.168.100.200'"},
		{"1.234\n2.500", "1.234; 2.5"},
		{"NaN\nInf\n0x10", "'NaN'; 'Inf'; '0x10'"},
		{"\" a\r\nb \"\n=1+1", "' a\r\nb '; '=1+1'"},
		{"a\nb\nTotal", "'a'; 'b'; 'Total'"},
		{strings.Repeat("1\n", 300000) + "01", "'1'; '01'"},
	} {
		table := fmt.Sprint("t", i)
		_, err := importText(t, db, table, "x\n"+c[0], ImportOptions{})
		check(t, err)
		expect(t, db, "SELECT DISTINCT x FROM "+table, c[1])
	}
}

func TestImportIgnoresTheLayoutOfNestedJSON(t *testing.T) {
	db := open(t, Config{})
	_, err := importText(t, db, "t", "[{\"tags\": [\n  \"a b\",\n  {\"n\": 1.50}\n]}]", ImportOptions{})
	check(t, err)
	expect(t, db, "SELECT tags FROM t", `'["a b",{"n":1.50}]'`)
}

func TestImportSaysWhyNumbersStayText(t *testing.T) {
	got, err := importText(t, open(t, Config{}), "t", "a,b,zip\n$5.10,1,007\n$6,n/a,008\n$7,3,009\n", ImportOptions{})
	const want = `column a is text, because line 2 has "$5.10"; column b is text, because line 3 has "n/a"`
	if notes := strings.Join(got.Notes, "; "); err != nil || notes != want {
		t.Errorf("got %s, %v", notes, err)
	}
}

func TestImportMindsBooleanAndDateColumns(t *testing.T) {
	db := open(t, Config{})
	run(t, db, "CREATE TABLE t (paid BOOLEAN, word TEXT, day DATE)")
	got, err := importText(t, db, "t", "paid,word,day\nTRUE,TRUE,45322\nfalse,false,45323\n1,1,\n", ImportOptions{})
	check(t, err)
	expect(t, db, "SELECT paid, word FROM t", "1,'TRUE'; 0,'false'; 1,'1'")
	if len(got.Notes) != 1 || !strings.Contains(got.Notes[0], "column day is DATE, but the file has numbers") {
		t.Errorf("the notes are %q", got.Notes)
	}
}

func TestImportRefusals(t *testing.T) {
	db := open(t, Config{})
	run(t, db, "CREATE TABLE kept (id INTEGER PRIMARY KEY, price REAL, note TEXT NOT NULL DEFAULT '')")
	var many strings.Builder
	for i := range 200 {
		fmt.Fprintf(&many, "%d,\"two\nlines\"\n", i%150)
	}
	for _, c := range []struct{ table, text, want string }{
		{"t", "", "empty"},
		{"t", "a,b\n1,2\n3\n", "line 3: the row has 1 cell, but line 1 names 2 columns"},
		{"t", "a,b\n1,2,3\n4,5,6\n", "line 2: the row has 3 cells"},
		{"t", "a,b\nx,y,z\nu,v,w\n", "line 2: the row has 3 cells"},
		{"t", "a,b\n1,2\n3,\"x\n4,5\n", "line 3: a quote is never closed"},
		{"t", "a,b\n1,\"x\"y\n", "line 2: text follows"},
		{"t", "a,A\n1,2\n", "two columns"},
		{"t", "1,2\n3,4\n", "column names"},
		{"t", "a,b\n1,caf\xe9\n", "line 2: this is not UTF-8"},
		{"t", "\uFEFFa,b\n1,caf\xe9\n", "line 2: this is not UTF-8"},
		{"t", "a,b\n1,01/02/2024\n", "--dates dmy"},
		{"t", "a;b\n1;1.234\n", "--decimal"},
		{"t", "a,b\n1,\"1,234\"\n", "--decimal"},
		{"t", "a,b\n1,\"1,2\"\n", "--decimal"},
		{"t", "PK\x03\x04", "not a text file"},
		{"t", "{\"a\":1}\n{\"a\":}\n", "line 2: invalid character"},
		{"t", "{\"a\":1}\n{\"a\":1,\"a\":2}\n", "line 2: the key"},
		{"t", "[{\"a\":1},\n{\"a\":1}", "ends in the middle"},
		{"t", "{\"a\":1}\n\n{\"a\":\"caf\xe9\"}\n", "line 3: this is not UTF-8"},
		{"t", "{\"a\":1}\n{\"a\":\"\\ud800 alone\"}\n", "line 2: invalid surrogate"},
		{"t", strings.Repeat("{\"a\":1}\n", 40000) + "7\n", "line 40001: each row must be"},
		{"_sojourn_t", "a\n1\n", "reserved"},
		{"kept", "id,cost\n1,2\n", `no column "cost"`},
		{"kept", "id,price\n1,2\n2,n/a\n", "line 3: column price"},
		{"kept", "id\n1\n007\n", "line 3: column id"},
		{"kept", "price\n9007199254740993\n", "line 2: column price"},
		{"kept", "id,note\n" + many.String(), "line 302: UNIQUE"},
	} {
		_, err := importText(t, db, c.table, c.text, ImportOptions{})
		refused(t, fmt.Sprintf("%.40q", c.text), err, c.want)
	}
	expect(t, db, "SELECT (SELECT count(*) FROM kept), count(*) FROM sqlite_schema", "0,1")

	_, err := importText(t, db, "t", "a\ncaf\xe9\n", ImportOptions{Encoding: "utf-8"})
	refused(t, "the wrong encoding", err, "line 2: this is not UTF-8")
	_, err = importText(t, db, "t", "a;b;c\ncaf\xe9;1.234;01/02/2024\n", ImportOptions{Encoding: "windows-1252", Decimal: ",", Dates: "dmy"})
	check(t, err)
	expect(t, db, "SELECT * FROM t", "'café',1234,'2024-02-01'")
}
