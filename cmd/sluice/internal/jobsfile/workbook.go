package jobsfile

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/sluice/sluice/internal/wire"
)

const (
	maxUnzippedBytes = 2 << 30  // of a workbook's sheets and texts
	maxIndexBytes    = 32 << 20 // of its other parts, such as the styles, which are held in memory
)

// workbook is an open xlsx file.
type workbook struct {
	*excelize.File
	parts *zip.Reader
	dir   string // has its temporary files
}

func (b *workbook) Close() error { return errors.Join(b.File.Close(), os.RemoveAll(b.dir)) }

// FirstSheet gives the rows of the first sheet of an xlsx workbook.
func FirstSheet(xlsx io.ReaderAt, size int64) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		book, err := openWorkbook(xlsx, size)
		if err != nil {
			yield(nil, err)
			return
		}
		defer book.Close()
		for r, err := range book.rows(book.GetSheetName(0)) {
			if !yield(r.Cells, err) {
				return
			}
		}
	}
}

// loadWorkbook replaces the workbook in f.content with the rows of one sheet.
func (f *File) loadWorkbook(ctx context.Context, prompt *template, remarks *notes) error {
	zipped := f.content
	defer zipped.Close()
	f.content = &scratch{}
	book, err := openWorkbook(zipped, zipped.size)
	if err != nil {
		return err
	}
	defer book.Close()
	sheet, err := book.chooseSheet(f.options.Sheet, neededNames(prompt), remarks)
	if err != nil {
		return err
	}
	err = book.copySheet(ctx, sheet, f.content, remarks)
	if err == nil {
		err = f.useSheet(prompt)
	}
	if err != nil {
		return fmt.Errorf("sheet %q: %w", sheet, err)
	}
	return nil
}

func (f *File) useSheet(prompt *template) error {
	s, err := takeSample(storedRows(f.content), noSeparator)
	if err != nil {
		return err
	}
	candidates, names := headers([]*sample{s}), neededNames(prompt)
	found, err := findHeader(candidates, names)
	switch {
	case err != nil:
		return err
	case len(candidates) == 0:
		return errors.New("it holds no job: it is empty")
	case found == nil:
		return missingColumn(likeliestHeader(candidates, names), prompt)
	}
	return f.useTable(*found, prompt)
}

func damaged(err error) error { return fmt.Errorf("the workbook is damaged or incomplete: %w", err) }

func openWorkbook(zipped io.ReaderAt, size int64) (_ *workbook, err error) {
	parts, err := zip.NewReader(zipped, size)
	if err != nil {
		return nil, damaged(err)
	}
	if err := checkIsWorkbook(parts); err != nil {
		return nil, err
	}
	dir, err := inTempDir(os.MkdirTemp)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()
	path := filepath.Join(dir, "cells.xlsx")
	if err := writeCellParts(parts, path); err != nil {
		return nil, err
	}
	file, err := excelize.OpenFile(path, excelize.Options{
		TmpDir: dir, UnzipXMLSizeLimit: maxInMemoryBytes,
		ShortDatePattern: "yyyy-mm-dd",             // for the format that each computer shows in its own way
		CultureInfo:      excelize.CultureNameEnUS, // without one, the dates of East Asian formats stay numbers
	})
	if err != nil {
		return nil, damaged(err)
	}
	keepDigits(file)
	return &workbook{file, parts, dir}, nil
}

// keepDigits takes the format "General" out of all styles. excelize would round such numbers to the ten digits of a narrow
// column, which spoils article numbers, but only in cells that have a style.
func keepDigits(file *excelize.File) {
	if file.Styles.CellXfs == nil {
		return
	}
	isGeneral := map[int]bool{0: true}
	if file.Styles.NumFmts != nil {
		for _, format := range file.Styles.NumFmts.NumFmt {
			isGeneral[format.NumFmtID] = strings.EqualFold(format.FormatCode, "General")
		}
	}
	for i, style := range file.Styles.CellXfs.Xf {
		if style.NumFmtID == nil || isGeneral[*style.NumFmtID] {
			file.Styles.CellXfs.Xf[i].NumFmtID = new(-1) // no format has this number
		}
	}
}

func checkIsWorkbook(parts *zip.Reader) error {
	has := func(prefix string) bool {
		return slices.ContainsFunc(parts.File, func(part *zip.File) bool { return strings.HasPrefix(partName(part), prefix) })
	}
	switch {
	case has("xl/workbook.bin"):
		return errors.New("it is an .xlsb workbook; save it as .xlsx or CSV")
	case has("xl/"):
		return nil
	case has("content.xml"):
		return errors.New("it is an OpenDocument file (.ods); save it as .xlsx or CSV")
	case has("index/"), has("index.zip"):
		return errors.New("it is a Numbers file; export it as Excel or CSV")
	}
	return errors.New("it is a zip archive, and no .xlsx workbook; unpack it")
}

func partName(part *zip.File) string { return strings.ToLower(strings.ReplaceAll(part.Name, `\`, "/")) }

// writeCellParts writes a workbook of only the parts that cells need, since excelize holds all others in memory. It checks
// them too, since excelize passes over a wrong checksum.
func writeCellParts(parts *zip.Reader, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return explainTemp(err)
	}
	defer file.Close()
	out := zip.NewWriter(file)
	cellBytes, indexBytes := uint64(maxUnzippedBytes), uint64(maxIndexBytes) // that are left
	for _, part := range parts.File {
		left := &indexBytes
		switch name := partName(part); {
		case strings.HasPrefix(name, "xl/worksheets/sheet"), name == "xl/sharedstrings.xml":
			left = &cellBytes
		case name == "xl/calcchain.xml",
			strings.Count(name, "/") > 1 && !strings.HasPrefix(name, "xl/_rels/") && !strings.HasPrefix(name, "xl/worksheets/"):
			continue
		}
		if part.UncompressedSize64 > *left {
			return fmt.Errorf("unzipped, the workbook is over the limit of %d GiB for its cells or %d MiB for the rest; save "+
				"the sheet as CSV", maxUnzippedBytes>>30, maxIndexBytes>>20)
		}
		*left -= part.UncompressedSize64
		if err := checkPart(part); err != nil {
			return damaged(err)
		}
		if err := out.Copy(part); err != nil {
			return explainTemp(err)
		}
	}
	return explainTemp(errors.Join(out.Close(), file.Close()))
}

func checkPart(part *zip.File) error {
	in, err := part.Open()
	if err != nil {
		return err
	}
	defer in.Close()
	_, err = io.Copy(new(sinceTag), in)
	return err
}

// sinceTag counts the bytes of XML since the last tag, all of which a decoder would hold, and fails at too many.
type sinceTag int

func (n *sinceTag) Write(p []byte) (int, error) {
	*n += sinceTag(len(p))
	if i := bytes.LastIndexByte(p, '<'); i >= 0 {
		*n = sinceTag(len(p) - i)
	}
	if *n > wire.MaxJobBytes {
		return 0, fmt.Errorf("a text in it is larger than the limit of %d MiB", wire.MaxJobBytes>>20)
	}
	return len(p), nil
}

// chooseSheet returns the sheet that the user named, or else the only visible one that has the columns.
func (b *workbook) chooseSheet(wanted string, names []string, remarks *notes) (string, error) {
	sheets := b.GetSheetList()
	if wanted != "" {
		i, err := findName(sheets, wanted)
		if i < 0 {
			return "", cmp.Or(err, fmt.Errorf("it has no sheet %q, only %s", wanted, listNames(sheets)))
		}
		return sheets[i], nil
	}
	var filled, visible, fitting []string
	for _, sheet := range sheets {
		s, err := takeSample(b.rows(sheet), noSeparator)
		if _, isChart := errors.AsType[excelize.ErrSheetNotExist](err); isChart {
			continue
		}
		if err != nil {
			return "", err
		}
		if len(s.rows) == 0 {
			continue
		}
		filled = append(filled, sheet)
		if isVisible, _ := b.GetSheetVisible(sheet); !isVisible { // a bad name has failed above
			continue
		}
		visible = append(visible, sheet)
		if found, err := findHeader(headers([]*sample{s}), names); found != nil || err != nil {
			fitting = append(fitting, sheet)
		}
	}
	if len(filled) == 1 && len(visible) == 1 {
		return visible[0], nil
	}
	switch {
	case len(filled) == 0:
		return "", errors.New("it holds no job: all its sheets are empty")
	case len(fitting) == 0:
		return "", fmt.Errorf("no visible sheet has the columns %s; choose one of %s with --sheet", listNames(names), listNames(filled))
	case len(fitting) > 1:
		return "", fmt.Errorf("the sheets %s all have the columns %s; choose one with --sheet", listNames(fitting), listNames(names))
	}
	others := slices.DeleteFunc(filled, func(sheet string) bool { return sheet == fitting[0] })
	remarks.addf("the sheet %q is read, and not %s; --sheet chooses another", fitting[0], listNames(others))
	return fitting[0], nil
}
