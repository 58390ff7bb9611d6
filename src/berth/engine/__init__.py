"""The scheduling core. Changes go in and actions come out; time and the seed are passed in."""
