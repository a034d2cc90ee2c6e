package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	courses  = 40
	classes  = 50
	perPupil = 10 // grades

	repeatShare = 0.10
	zipfQueries = 1000
)

func schema(students int) string {
	return fmt.Sprintf(`
CREATE TABLE students(id INTEGER PRIMARY KEY, name TEXT, class INTEGER);
CREATE TABLE grades(id INTEGER PRIMARY KEY, student INTEGER, course INTEGER, score INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %[1]d)
INSERT INTO students SELECT i, 'student ' || i, i %% %[2]d FROM n;
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < %[1]d * %[3]d)
INSERT INTO grades SELECT i, 1 + i / %[3]d, (i / %[3]d * 7 + i * 3) %% %[4]d, 40 + (i * i + i / 7) %% 61 FROM n;`,
		students, classes, perPupil, courses)
}

// nthQuery gives a different query for each n. They take turns among a
// transcript, a class's averages, a course's best and a pass rate.
func nthQuery(n, students int) string {
	k := n / 4
	switch n % 4 {
	case 0:
		return fmt.Sprintf("SELECT course, score FROM grades WHERE student = %d AND score >= %d ORDER BY course", 1+k%students, k/students)
	case 1:
		return fmt.Sprintf("SELECT course, avg(score) FROM grades g JOIN students s ON s.id = g.student WHERE class = %d AND score >= %d GROUP BY course", k%classes, k/classes)
	case 2:
		return fmt.Sprintf("SELECT name, score FROM grades g JOIN students s ON s.id = g.student WHERE course = %d AND score >= %d ORDER BY score DESC, s.id LIMIT 10", k%courses, k/courses)
	}
	return fmt.Sprintf("SELECT count(*), sum(score >= %d) FROM grades WHERE course = %d", 50+k/courses, k%courses)
}

// A demand picks the number of each next query.
type demand func(*rand.Rand) int

// mostlyNew repeats an earlier query one time in ten.
func mostlyNew() demand {
	asked := 0
	return func(random *rand.Rand) int {
		if asked > 0 && random.Float64() < repeatShare {
			return random.IntN(asked)
		}
		asked++
		return asked - 1
	}
}

// zipf asks the query of rank r in proportion to 1/r.
func zipf() demand {
	cumulative, total := make([]float64, zipfQueries), 0.0
	for rank := range cumulative {
		total += math.Pow(float64(rank+1), -1)
		cumulative[rank] = total
	}
	return func(random *rand.Rand) int {
		rank, _ := slices.BinarySearch(cumulative, random.Float64()*total)
		return rank
	}
}
