// Times Go's own export-data code for benchmarks/export.py.
//
// Each line of input is a job ("import" or "copy") and then pairs of a package path and its archive,
// separated by tabs. Each line of output is the seconds that the job took.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"go/importer"
	"go/token"
	"internal/exportdata"
	"internal/pkgbits"
	"io"
	"os"
	"runtime"
	"strings"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func importPackage(path, file string) {
	open := func(string) (io.ReadCloser, error) { return os.Open(file) }
	must(importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path))
}

// A copier follows tables from the roots, renumbers them, and copies payloads untouched.
type copier struct {
	in     pkgbits.PkgDecoder
	out    pkgbits.PkgEncoder
	placed []pkgbits.Index // by absolute index: the new index plus one
}

var objectSections = []pkgbits.SectionKind{
	pkgbits.SectionObj, pkgbits.SectionName, pkgbits.SectionObjExt, pkgbits.SectionObjDict,
}

func (c *copier) place(section pkgbits.SectionKind, index pkgbits.Index) pkgbits.Index {
	placed := &c.placed[c.in.AbsIdx(section, index)]
	if *placed != 0 {
		return *placed - 1
	}
	if section == pkgbits.SectionString {
		*placed = c.out.StringIdx(c.in.StringIdx(index)) + 1
		return *placed - 1
	}
	sections := []pkgbits.SectionKind{section}
	if section == pkgbits.SectionObj {
		sections = objectSections
	}
	var writers [4]*pkgbits.Encoder
	for i, section := range sections {
		writers[i] = c.out.NewEncoderRaw(section)
	}
	*placed = writers[0].Idx + 1
	for i, section := range sections {
		reader := c.in.NewDecoderRaw(section, index)
		for slot, entry := range reader.Relocs {
			reader.Relocs[slot].Idx = c.place(entry.Kind, entry.Idx)
		}
		writers[i].Relocs = reader.Relocs
		must(io.Copy(&writers[i].Data, &reader.Data))
		writers[i].Flush()
	}
	return *placed - 1
}

func copyPackage(path, file string) {
	archive := must(os.Open(file))
	defer archive.Close()
	in := pkgbits.NewPkgDecoder(path, string(must(exportdata.ReadUnified(bufio.NewReader(archive)))))
	c := copier{in, pkgbits.NewPkgEncoder(pkgbits.V2, -1), make([]pkgbits.Index, in.TotalElems())}
	c.place(pkgbits.SectionMeta, pkgbits.PublicRootIdx)
	c.place(pkgbits.SectionMeta, pkgbits.PrivateRootIdx)
	c.out.DumpTo(new(bytes.Buffer))
}

func main() {
	jobs := map[string]func(path, file string){"import": importPackage, "copy": copyPackage}
	input := bufio.NewScanner(os.Stdin)
	input.Buffer(nil, 1<<20)
	for input.Scan() {
		words := strings.Split(input.Text(), "\t")
		runtime.GC()
		start := time.Now()
		for i := 1; i < len(words); i += 2 {
			jobs[words[0]](words[i], words[i+1])
		}
		fmt.Println(time.Since(start).Seconds())
	}
}
