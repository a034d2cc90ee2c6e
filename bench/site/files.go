package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const wideColumns = 500

func (b *bench) file(name, head string, lines int, line func(i int) string) string {
	file, err := os.Create(filepath.Join(b.dir, name))
	b.check(err)
	w := bufio.NewWriter(file)
	_, _ = w.WriteString(head) // Flush reports it
	for i := range lines {
		_, _ = w.WriteString(line(i) + "\n")
	}
	b.check(w.Flush())
	b.check(file.Close())
	return file.Name()
}

// order formats the eight columns of an order.
func order(format string) func(i int) string {
	return func(i int) string {
		return fmt.Sprintf(format, i, i*7919%100_000, i%11+1, float64(i*13%50_000)/100, float64(i*17%9973)/8,
			i%12+1, i%28+1, []string{"open", "paid", "shipped"}[i/7%3], i*7%99_991)
	}
}

func (b *bench) ordersCSV(count int) string {
	return b.file("orders.csv", "id,customer,quantity,price,weight,day,status,note\n", count,
		order("%d,%d,%d,%.2f,%.3f,2024-%02d-%02d,%s,order note %d"))
}

// europeanCSV has decimal commas, and the day before the month.
func (b *bench) europeanCSV(count int) string {
	line := order("%d;%d;%d;%.2f;%.3f;%02[7]d/%02[6]d/2024;%[8]s;order note %d")
	return b.file("european.csv", "id;customer;quantity;price;weight;day;status;note\n", count,
		func(i int) string { return strings.ReplaceAll(line(i), ".", ",") })
}

func (b *bench) ordersJSON(count int) string {
	return b.file("orders.jsonl", "", count, order(
		`{"id":%d,"customer":%d,"quantity":%d,"price":%.2f,"weight":%.3f,"day":"2024-%02d-%02d","status":"%s","note":"order note %d"}`))
}

func (b *bench) ordersScript(count int) string {
	return b.file("orders.sql", "", count, order("INSERT INTO scripted VALUES (%d, %d, %d, %.2f, %.3f, '2024-%02d-%02d', '%s', 'order note %d');"))
}

func (b *bench) wideCSV(count int) string {
	cells := make([]string, wideColumns)
	for i := range cells {
		cells[i] = fmt.Sprint("c", i)
	}
	return b.file("wide.csv", strings.Join(cells, ",")+"\n", count, func(row int) string {
		for i := range cells {
			cells[i] = fmt.Sprintf([]string{"%d", "%d.5", "word %d"}[i%3], (row+1)*(i+7)%1000)
		}
		return strings.Join(cells, ",")
	})
}
