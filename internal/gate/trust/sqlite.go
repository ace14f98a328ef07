package trust

import (
	"encoding/binary"
	"errors"
)

const (
	sqlitePage   = 4096
	sqliteHeader = 100
	leafHeader   = 8
)

// A cell is one value of a row: its serial type and its bytes. The zero value is NULL.
type cell struct {
	serial int
	data   []byte
}

func blobCell(b []byte) cell { return cell{12 + 2*len(b), b} }
func textCell(s string) cell { return cell{13 + 2*len(s), []byte(s)} }
func intCell(n int8) cell    { return cell{1, []byte{byte(n)}} }

// sqliteFile lays out an SQLite 3 database of one table, whose rows must fit in one page. An engine would be the
// largest library in the program, for a file of two rows.
func sqliteFile(table, columns string, rows ...[]cell) ([]byte, error) {
	file := make([]byte, 2*sqlitePage)
	copy(file, "SQLite format 3\x00")
	binary.BigEndian.PutUint16(file[16:], sqlitePage)
	copy(file[18:], []byte{1, 1, 0, 64, 32, 32}) // rollback journal, no reserved bytes, the fixed payload fractions
	binary.BigEndian.PutUint32(file[24:], 1)     // change counter
	binary.BigEndian.PutUint32(file[28:], 2)     // pages
	binary.BigEndian.PutUint32(file[40:], 1)     // schema cookie
	binary.BigEndian.PutUint32(file[44:], 4)     // schema format
	binary.BigEndian.PutUint32(file[56:], 1)     // UTF-8
	binary.BigEndian.PutUint32(file[92:], 1)     // the change counter for which the page count holds

	schema := []cell{
		textCell("table"), textCell(table), textCell(table), intCell(2),
		textCell("CREATE TABLE " + table + " (" + columns + ")"),
	}
	if err := fillLeaf(file[:sqlitePage], sqliteHeader, [][]cell{schema}); err != nil {
		return nil, err
	}
	return file, fillLeaf(file[sqlitePage:], 0, rows)
}

// fillLeaf makes page a leaf of a table's b-tree, with its header at start.
func fillLeaf(page []byte, start int, rows [][]cell) error {
	pointers, content := start+leafHeader, len(page)
	for i, row := range rows {
		payload := record(row)
		entry := append(appendVarint(appendVarint(nil, len(payload)), i+1), payload...)
		content -= len(entry)
		if content < pointers+2 || len(payload) > len(page)-35 { // the format spills a longer payload to other pages
			return errors.New("the rows do not fit in one database page")
		}
		copy(page[content:], entry)
		binary.BigEndian.PutUint16(page[pointers:], uint16(content))
		pointers += 2
	}
	page[start] = 0x0d
	binary.BigEndian.PutUint16(page[start+3:], uint16(len(rows)))
	binary.BigEndian.PutUint16(page[start+5:], uint16(content))
	return nil
}

func record(row []cell) []byte {
	var types, body []byte
	for _, c := range row {
		types = appendVarint(types, c.serial)
		body = append(body, c.data...)
	}
	size := len(types) + 1 // the header's size counts itself
	if size >= 0x80 {
		size++
	}
	return append(append(appendVarint(nil, size), types...), body...)
}

// appendVarint writes seven bits a byte, most significant first.
func appendVarint(b []byte, n int) []byte {
	for shift := 28; shift > 0; shift -= 7 {
		if n>>shift != 0 {
			b = append(b, 0x80|byte(n>>shift))
		}
	}
	return append(b, byte(n&0x7f))
}
